package ratelimit

import (
	"hash/maphash"
	"sync"
	"time"
)

// maxIdlePaces bounds the table, apart from the paces that a request is using.
const maxIdlePaces = 1 << 14

// paces holds a Transport's paces by a seeded hash of host and credentials.
type paces struct {
	mu    sync.Mutex // also guards each pace
	byID  map[uint64]*pace
	spare *pace // saves an allocation for each request to a server that tells nothing
}

var paceSeed = maphash.MakeSeed()

// identify returns the ID of the call's pace.
func (c *call) identify() uint64 {
	id := maphash.String(paceSeed, c.host)
	add := func(part uint64, text string) {
		const oddMultiplier = 0x9e3779b97f4a7c15 // makes the order count; the seed does the rest
		id = (id+part)*oddMultiplier + maphash.String(paceSeed, text)
	}
	if c.Group != nil {
		add(0, c.group)
		return id
	}
	for i, name := range [...]string{"Authorization", "Cookie", "X-Api-Key"} {
		for _, value := range c.req.Header[name] {
			add(uint64(i), value)
		}
	}
	return id
}

// get returns the pace for id, which may be new. The caller holds the lock.
func (ps *paces) get(id uint64, now time.Time) *pace {
	if p := ps.byID[id]; p != nil {
		return p
	}
	if ps.byID == nil {
		ps.byID = make(map[uint64]*pace)
	}
	if len(ps.byID) >= maxIdlePaces {
		ps.evict(now)
	}
	p := ps.spare
	if p == nil {
		p = new(pace)
	}
	ps.byID[id], ps.spare = p, nil
	return p
}

// evict drops an idle pace from a random sample: one without a pause, or else the first to resume.
func (ps *paces) evict(now time.Time) {
	var victim *pace
	var victimID uint64
	sample := 32
	for id, p := range ps.byID {
		if p.isIdle() && (victim == nil || p.pause.until.Before(victim.pause.until)) {
			victim, victimID = p, id
		}
		if sample--; sample == 0 || victim != nil && !victim.pause.until.After(now) {
			break
		}
	}
	if victim != nil {
		ps.drop(victimID, victim)
	}
}

func (ps *paces) drop(id uint64, p *pace) {
	delete(ps.byID, id)
	*p, ps.spare = pace{}, p
}

// tidy drops p if no one uses it and it is not worth its place. The caller holds the lock.
func (ps *paces) tidy(id uint64, p *pace, now time.Time) {
	knowsNothing := !p.counted && !p.pause.until.After(now)
	if p.isIdle() && (knowsNothing || len(ps.byID) > maxIdlePaces) {
		ps.drop(id, p)
	}
}

// finish ends a flight that was sent.
func (ps *paces) finish(f flight, told *answer, maxWait time.Duration) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	f.pace.learn(f, told, maxWait)
	ps.land(f, told.at)
}

// abandon ends a flight that was not sent after all.
func (ps *paces) abandon(f flight) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.land(f, time.Time{})
}

func (ps *paces) land(f flight, now time.Time) {
	f.pace.inFlight--
	f.pace.line.wake("")
	ps.tidy(f.id, f.pace, now)
}

// pausedSince reports whether a pause that began after f was let go is running.
func (ps *paces) pausedSince(f flight, now time.Time) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return f.pace.pause.until.After(later(f.pausedUntil, now))
}
