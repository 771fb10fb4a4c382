package memory

import (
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

// Learn replaces the state of key, unless the table has one that is a moment newer. Replies can
// arrive out of order, while a much older one means that the clock has gone back.
func (c *Counter) Learn(key string, size *algo.Limit, lesson Lesson) {
	hash, p := c.locate(key, size)
	s := &lesson.State
	g := c.table.lock(hash)
	defer g.unlock()
	i := g.find(hash)
	if size.Kind == algo.SlidingLog {
		s.At, s.Part = max(lesson.LogStamp-s.Part, s.At-size.Window), 0
	} else if age := time.Duration(g.slots[i].at - s.At); g.slots[i].tag != 0 && age > 0 && age < time.Second {
		return
	}
	g.latest = max(g.latest, s.At)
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
	if lesson.Ban.Used == 0 {
		g.remove(i)
	} else {
		g.save(i, c.ban, c.ban.Burst, hash^banBit, &lesson.Ban)
	}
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
