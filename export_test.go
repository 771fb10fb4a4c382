package ratelimit

import "github.com/ratelimit/ratelimit/internal/engine"

// ForgetWarnings lets Settle and Spend warn again.
func ForgetWarnings() { warnedNames = engine.NameSet{} }
