package store

import "github.com/ratelimit/ratelimit/internal/algo"

// This file measures a key's usage, for those who bill it.

// Reading is a key's usage around one atomic step.
type Reading struct {
	IsTaken bool
	// Before and After count only final charges. So within a window, each level is passed by one step.
	Before, After int64
	Open          int64 // the units of open charges afterwards
}

// Measure returns the reading of a step that has changed nothing. The ledger may be nil.
func Measure(l *algo.Limit, s algo.State, book *algo.Ledger, now int64) Reading {
	var open int64
	owed := l.Owed(&s, now)
	if book != nil {
		open = l.Returnable(&s, book, now).All
	}
	final := owed - open
	return Reading{IsTaken: true, Before: final, After: final, Open: open}
}

// NoteReading keeps a reading that was taken after op, and takes its final charge out of Before.
func (op *Op) NoteReading(after Reading) {
	op.Reading = after
	if op.Charged && op.Open == Final {
		op.Reading.Before -= op.Cost
	}
}
