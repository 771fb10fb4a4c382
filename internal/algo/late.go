package algo

import "slices"

// This file sums up the charges that could not reach a store, and says what is left of them later.
//
// They are the newest of a key's units, and so the last to stop counting. Their sum and the key's state
// tell how many are left. Only a log needs their times.

// LateCharge is units that were charged at a time.
type LateCharge struct{ At, Units int64 }

// Counts is the units that a state holds. Only a sliding counter has any from the previous window.
type Counts struct{ Current, Previous int64 }

// Counts brings s to now, and returns its units, rounded up.
func (l *Limit) Counts(s *State, now int64) Counts {
	used := l.Used(s, now)
	if l.Kind == SlidingCounter {
		return Counts{s.Used, s.Part}
	}
	return Counts{Current: used}
}

// AddLate adds a charge to a key's list, which is oldest first. Past MaxLedgerEntries it joins the
// closest two. Joined charges have the later time.
func (l *Limit) AddLate(charges []LateCharge, c LateCharge) []LateCharge {
	if n := len(charges); n > 0 && (c.At <= charges[n-1].At || l.Kind != SlidingLog) {
		charges[n-1] = LateCharge{max(c.At, charges[n-1].At), min(charges[n-1].Units+min(c.Units, MaxDebt), MaxDebt)}
		return charges
	}
	charges = slices.DeleteFunc(charges, func(old LateCharge) bool { return l.leftInLog(old, c.At).Units <= 0 })
	charges = append(charges, LateCharge{c.At, min(c.Units, MaxDebt)})
	if len(charges) > MaxLedgerEntries {
		i := narrowest(len(charges)-2, func(i int) float64 { return float64(charges[i+2].At - charges[i].At) }) + 1
		charges[i+1].Units = min(charges[i+1].Units+charges[i].Units, MaxDebt)
		charges = slices.Delete(charges, i, i+1)
	}
	return charges
}

// RefundLate takes the units that a refund has given back off the entry that holds its charge.
func RefundLate(charges []LateCharge, refund LateCharge) {
	if i := slices.IndexFunc(charges, func(c LateCharge) bool { return c.At >= refund.At }); i >= 0 {
		charges[i].Units -= min(refund.Units, charges[i].Units)
	}
}

// StillCounting returns what is left of the charges now that their key has these counts.
func (l *Limit) StillCounting(charges []LateCharge, now int64, counts Counts) (left []LateCharge) {
	for _, c := range charges {
		if l.Kind != SlidingLog {
			current := min(c.Units, counts.Current)
			left = append(left, LateCharge{now - l.Window, min(c.Units-current, counts.Previous)}, LateCharge{now, current})
		} else if counts.Current > 0 {
			left = append(left, l.leftInLog(c, now))
		}
	}
	return slices.DeleteFunc(left, func(c LateCharge) bool { return c.Units <= 0 })
}

// leftInLog returns what a log has left of c now. Only debt outlasts a window.
func (l *Limit) leftInLog(c LateCharge, now int64) LateCharge {
	windows := (now - c.At) / l.Window
	if windows <= 0 {
		return c
	}
	return LateCharge{c.At + windows*l.Window, afterWindows(&State{Used: c.Units, Rate: l.Quota}, windows)}
}

// AddLateCharge is Adjust for units that were admitted earlier without s.
func (l *Limit) AddLateCharge(s *State, book *Ledger, now, order int64, late LateCharge) {
	l.Adjust(s, book, now, order, Receipt{}, 0)
	start, _ := l.WindowOf(s.At)
	switch units := min(late.Units, l.MaxUsed-s.Used); {
	case units <= 0:
	case l.Kind == SlidingLog:
		l.logOverrun(s, units, late.At)
	case l.Kind.IsBucket() || late.At >= start:
		l.Adjust(s, book, now, order, Receipt{}, units)
	case l.Kind == SlidingCounter && late.At >= start-l.Window:
		s.Part = min(s.Part+late.Units, l.MaxUsed)
	}
}
