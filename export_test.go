package ratelimit

import "github.com/ratelimit/ratelimit/internal/engine"

// ForgetSettleCalls makes the next call of Settle or Spend the first of the process again.
func ForgetSettleCalls() {
	usedNames = engine.NameSet{}
	usedWithoutName.Store(false)
}
