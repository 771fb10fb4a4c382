package memory

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file lets a table mirror what another store says.

// Lesson is what another store has said of a key.
type Lesson struct {
	// State has no Log. A log's units are all taken to leave with its newest entry, at LogStamp.
	State    algo.State
	LogStamp int64
	Ban      algo.State
	TellsBan bool
}

// Learn replaces the state of key and that of its ban, each unless the table has a newer one.
func (c *Counter) Learn(key string, size *algo.Limit, lesson Lesson) {
	hash, p := c.locate(key, size)
	s := &lesson.State
	g := c.table.lock(hash)
	defer g.unlock()
	i, toldAt := g.find(hash), s.At
	if size.Kind == algo.SlidingLog {
		s.At, s.Part = max(lesson.LogStamp-s.Part, s.At-size.Window), 0
	}
	if g.slots[i].isNewerThan(max(toldAt, s.At)) { // A log that is in debt has stamps in the future.
		return
	}
	g.latest = max(g.latest, s.At)
	if book := g.ledgers[hash]; book != nil { // Its history is that of the state which is being replaced.
		book.History = algo.History{}
		g.closeLedger(book, true)
	}
	if size.Kind == algo.FixedWindow {
		s.Part = 0
	}
	isUnused := s.Used == 0 && s.Part == 0
	if g.slots[i].isSpilled() || isUnused {
		g.remove(i)
		i = g.find(hash)
	}
	if !isUnused {
		if size.Kind == algo.SlidingLog {
			s.Log = g.shortLog.Holding(s.At, s.Used)
		}
		g.save(i, p, size.Burst, hash, s)
	}
	if c.ban == nil || !lesson.TellsBan {
		return
	}
	i = g.find(hash ^ banBit)
	switch {
	case g.slots[i].isNewerThan(toldAt):
	case lesson.Ban.Used == 0:
		g.remove(i)
	default:
		g.save(i, c.ban, c.ban.Burst, hash^banBit, &lesson.Ban)
	}
}

// isNewerThan reports whether s holds a state from a moment after toldAt, as it does when replies arrive
// out of order. A difference of a second or more means that the clock has gone back.
func (s *slot) isNewerThan(toldAt int64) bool {
	ahead := time.Duration(s.at - toldAt)
	return s.tag != 0 && ahead > 0 && ahead < time.Second
}

// Counts returns the units that key has in use.
func (c *Counter) Counts(key string, size *algo.Limit) algo.Counts {
	hash, p := c.locate(key, size)
	g, now := c.table.enter(hash)
	defer g.mu.Unlock()
	var s algo.State
	g.load(p, hash, &s)
	return size.Counts(&s, now)
}

// History returns a copy of the history of key, or nil if it has none.
func (c *Counter) History(key string, size *algo.Limit) *algo.History {
	hash, _ := c.locate(key, size)
	g := c.table.lock(hash)
	defer g.mu.Unlock()
	book := g.ledgers[hash]
	if book == nil || !book.Remembers() {
		return nil
	}
	h := book.History
	h.Bases, h.Runs, h.Changes = slices.Clone(h.Bases), slices.Clone(h.Runs), slices.Clone(h.Changes)
	return &h
}

// BanLeft returns for how many more microseconds key is banned.
func (c *Counter) BanLeft(key string, size *algo.Limit) int64 {
	if c.ban == nil {
		return 0
	}
	hash, _ := c.locate(key, size)
	g, now := c.table.enter(hash)
	defer g.mu.Unlock()
	var s algo.State
	g.load(c.ban, hash^banBit, &s)
	return c.ban.Used(&s, now)
}

// RaiseOrder makes the next orders on key higher than order, so that they fit in with another store's.
func (c *Counter) RaiseOrder(key string, size *algo.Limit, order int64) {
	hash, _ := c.locate(key, size)
	g := c.table.lock(hash)
	defer g.mu.Unlock()
	g.order = max(g.order, order)
}
