package algo

// This file bounds how far a busy bucket's refunds have moved each of its charges up.
//
// A joined Refund applies all its units to every charge that any of them applied to. With hundreds of charges
// running, each would then seem to have drained, and get no refund. The sum of the refunds is a step function
// of a charge's order, and merging two similar steps of that loses far less.

import (
	"math"
	"slices"
)

// Step covers the charges whose orders are below Before, and not in an earlier step. They drain at most so much sooner.
type Step struct{ Before, Sooner int64 }

// addStep adds a refund that applies to the charges whose orders lie between after and before.
func (b *Ledger) addStep(after, before, sooner int64) {
	// A store's orders fall when its clock is set back. The refund then applies to all charges, including
	// those that are placed just after the last step.
	if n := len(b.Steps); n > 0 && before < b.Steps[n-1].Before {
		after, before = 0, b.Steps[n-1].Before+2
	}
	first, steps := min(after+1, before), b.Steps
	steps = append(steps, Step{Before: before})
	split := slices.IndexFunc(steps, func(s Step) bool { return s.Before >= first })
	steps = slices.Insert(steps, split, Step{first, steps[split].Sooner})
	for i := split + 1; i < len(steps); i++ {
		steps[i].Sooner = min(steps[i].Sooner+sooner, int64(MaxRecovery))
	}
	for len(steps) > MaxLedgerEntries {
		i := narrowest(len(steps)-1, func(i int) float64 { return math.Abs(float64(steps[i].Sooner - steps[i+1].Sooner)) })
		steps[i+1].Sooner = max(steps[i].Sooner, steps[i+1].Sooner)
		steps = slices.Delete(steps, i, i+1)
	}
	b.Steps = steps
}

// mostSooner returns by how much, at most, refunds have moved up a charge whose order is from first to last.
func (b *Ledger) mostSooner(first, last int64) (sooner int64) {
	if len(b.Steps) == 0 {
		return int64(MaxRecovery)
	}
	for _, s := range b.Steps {
		if first < s.Before {
			sooner = max(sooner, s.Sooner)
		}
		if last < s.Before {
			break
		}
	}
	return sooner
}
