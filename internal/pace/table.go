package pace

import (
	"context"
	"sync"
	"time"
)

// This file keeps the paces, and their number in bounds.

// maxIdlePaces bounds the table, apart from the paces that a request is using.
const maxIdlePaces = 1 << 14

// Clock is ratelimit.Clock.
type Clock interface {
	Now() time.Time
	SleepUntil(ctx context.Context, t time.Time) error
}

// Table holds a pace for each ID that its user makes up. Set the exported fields before its first use.
type Table struct {
	Clock   Clock
	MaxWait time.Duration
	// Jitter returns a random duration between 0 and most.
	Jitter func(most time.Duration) time.Duration

	mu    sync.Mutex // also guards each pace
	byID  map[uint64]*pace
	spare *pace // saves an allocation for each request to a server that tells nothing
}

// get returns the pace for id, which may be new. The caller holds the lock.
func (t *Table) get(id uint64, now time.Time) *pace {
	if p := t.byID[id]; p != nil {
		return p
	}
	if t.byID == nil {
		t.byID = make(map[uint64]*pace)
	}
	if len(t.byID) >= maxIdlePaces {
		t.evict(now)
	}
	p := t.spare
	if p == nil {
		p = new(pace)
	}
	t.byID[id], t.spare = p, nil
	return p
}

// evict drops an idle pace from a random sample: one without a pause, or else the first to resume.
func (t *Table) evict(now time.Time) {
	var victim *pace
	var victimID uint64
	sample := 32
	for id, p := range t.byID {
		if p.isIdle() && (victim == nil || p.pause.until.Before(victim.pause.until)) {
			victim, victimID = p, id
		}
		if sample--; sample == 0 || victim != nil && !victim.pause.until.After(now) {
			break
		}
	}
	if victim != nil {
		t.drop(victimID, victim)
	}
}

func (t *Table) drop(id uint64, p *pace) {
	delete(t.byID, id)
	*p, t.spare = pace{}, p
}

// tidy drops p if no one uses it and it is not worth its place. The caller holds the lock.
func (t *Table) tidy(id uint64, p *pace, now time.Time) {
	knowsNothing := !p.counted && !p.pause.until.After(now)
	if p.isIdle() && (knowsNothing || len(t.byID) > maxIdlePaces) {
		t.drop(id, p)
	}
}

// Finish ends a flight that was sent.
func (t *Table) Finish(f Flight, told *Answer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f.pace.learn(f, told, t.MaxWait)
	t.land(f, told.At)
}

// Abandon ends a flight that was not sent after all.
func (t *Table) Abandon(f Flight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.land(f, time.Time{})
}

func (t *Table) land(f Flight, now time.Time) {
	f.pace.inFlight--
	f.pace.rouseFirst()
	t.tidy(f.id, f.pace, now)
}

// PausedSince reports whether a pause that began after f was let go is running.
func (t *Table) PausedSince(f Flight, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return f.pace.pause.until.After(later(f.pausedUntil, now))
}
