package algo

import "slices"

// This file sums up the charges that could not reach a store, and says what is left of them later.

// LateCharge is units that were charged at a time.
type LateCharge struct{ At, Units int64 }

// AddLate adds a charge to a key's list, which is oldest first. It joins charges that stop counting
// together, and past MaxLedgerEntries the closest two. Joined charges have the later time.
func (l *Limit) AddLate(charges []LateCharge, c LateCharge) []LateCharge {
	if n := len(charges); n > 0 && (c.At <= charges[n-1].At || l.countTogether(charges[n-1].At, c.At)) {
		charges[n-1] = LateCharge{max(c.At, charges[n-1].At), min(charges[n-1].Units+min(c.Units, maxDebt), maxDebt)}
		return charges
	}
	charges = slices.DeleteFunc(charges, func(old LateCharge) bool { return l.leftOf(old, c.At).Units <= 0 })
	charges = append(charges, LateCharge{c.At, min(c.Units, maxDebt)})
	if len(charges) > MaxLedgerEntries {
		i := narrowest(len(charges)-2, func(i int) float64 { return float64(charges[i+2].At - charges[i].At) }) + 1
		charges[i+1].Units = min(charges[i+1].Units+charges[i].Units, maxDebt)
		charges = slices.Delete(charges, i, i+1)
	}
	return charges
}

func (l *Limit) countTogether(a, b int64) bool {
	return l.Kind.IsBucket() || l.Kind != SlidingLog && l.windowIndex(a) == l.windowIndex(b)
}

// RefundLate takes a refund off the entry that holds its charge, if that is still in the list.
func (l *Limit) RefundLate(charges []LateCharge, refund LateCharge) {
	i := slices.IndexFunc(charges, func(c LateCharge) bool { return c.At >= refund.At })
	if i < 0 {
		return
	}
	if at := charges[i].At; l.countTogether(refund.At, at) || l.Kind == SlidingLog && refund.At > charges[len(charges)-1].At-l.Window {
		charges[i].Units -= min(refund.Units, charges[i].Units)
	}
}

// StillCounting returns what is left of the charges now. For a bucket that is at most the units that
// the key has in use, since it drains older charges first.
func (l *Limit) StillCounting(charges []LateCharge, now, used int64) (left []LateCharge) {
	for _, c := range charges {
		c = l.leftOf(c, now)
		if l.Kind.IsBucket() {
			c.Units = min(c.Units, used)
		}
		if c.Units > 0 && used > 0 {
			left = append(left, c)
		}
	}
	return left
}

// leftOf returns what a window or a log has left of c now. Only debt outlasts its window.
func (l *Limit) leftOf(c LateCharge, now int64) LateCharge {
	if l.Kind.IsBucket() {
		return c
	}
	windows := l.windowIndex(now) - l.windowIndex(c.At)
	at := now
	switch l.Kind {
	case SlidingLog:
		windows = (now - c.At) / l.Window
		at = c.At + windows*l.Window
	case SlidingCounter:
		windows, at = windows-1, now-l.Window
	}
	if windows <= 0 {
		return c
	}
	return LateCharge{at, afterWindows(&State{Used: c.Units, Rate: l.Quota}, windows)}
}
