package pace

// This file keeps the paces, and bounds their number.

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxIdlePaces bounds the table, apart from the paces that a request is using.
const maxIdlePaces = 1 << 14

// In a table of more than crowded paces, one that has seen a single request keeps no forecast.
// That takes most of a pace's memory, and such a table is mostly of credentials that are used once.
const crowded = maxIdlePaces / 8

// Clock is ratelimit.Clock.
type Clock interface {
	Now() time.Time
	SleepUntil(ctx context.Context, t time.Time) error
}

// Table holds a pace for each group, and for each resource of a group. Set the exported fields before its first use.
type Table struct {
	Clock   Clock
	MaxWait time.Duration
	// Jitter returns a random duration between 0 and most.
	Jitter func(most time.Duration) time.Duration

	mu       sync.Mutex // also guards each pace
	byID     map[uint64]*pace
	inFlight int64
	// These save allocations for each request to a server that tells nothing.
	spare         *pace
	spareForecast *forecast

	routes  router
	sharing sharing
	start   time.Time // of the first request, which is at the instant farFuture
}

// instantOf puts a time on the table's scale. The caller holds the lock.
func (t *Table) instantOf(at time.Time) instant {
	if t.byID == nil {
		t.byID, t.start = make(map[uint64]*pace), at
	}
	return farFuture + min(max(at.Sub(t.start), 1-farFuture), 2*farFuture)
}

func (t *Table) maxWait() time.Duration { return min(t.MaxWait, farFuture) }

// get returns the pace for id, which may be new, with a forecast. The caller holds the lock.
func (t *Table) get(id uint64, now instant) *pace {
	p := t.byID[id]
	if p == nil {
		p = t.add(id, now)
	}
	if p.forecast == nil {
		p.forecast, t.spareForecast = t.spareForecast, nil
	}
	if p.forecast == nil {
		p.forecast = new(forecast)
	}
	return p
}

func (t *Table) add(id uint64, now instant) *pace {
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
func (t *Table) evict(now instant) {
	var victim *pace
	var victimID uint64
	sample := 32
	for id, p := range t.byID {
		if p.isIdle() && (victim == nil || p.pause.until < victim.pause.until) {
			victim, victimID = p, id
		}
		sample--
		if sample == 0 || victim != nil && victim.pause.until <= now {
			break
		}
	}
	if victim != nil {
		t.drop(victimID, victim)
	}
}

func (t *Table) drop(id uint64, p *pace) {
	delete(t.byID, id)
	t.dropForecast(p)
	*p, t.spare = pace{}, p
}

func (t *Table) dropForecast(p *pace) {
	if f := p.forecast; f != nil {
		*f = forecast{sent: history{marks: f.sent.marks[:0]}}
		p.forecast, t.spareForecast = nil, f
	}
}

// dropIfUnneeded drops p if it is idle and either knows nothing or the table is too full. The caller holds the lock.
func (t *Table) dropIfUnneeded(id uint64, p *pace, now instant) {
	knowsNothing := !p.counted && p.pause.until <= now
	switch {
	case !p.isIdle():
	case knowsNothing || len(t.byID) > maxIdlePaces:
		t.drop(id, p)
	case len(t.byID) > crowded && p.finished <= 1:
		t.dropForecast(p)
	}
}

// Finish ends a flight that was sent. It may lengthen the answer's wait, from what it knows of the server.
func (t *Table) Finish(f *Flight, fields []Field, answer *Answer) {
	if answer.Resource != "" {
		f.target.prepareShape()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now, id := f.at, f.id
	if !answer.At.IsZero() {
		now = t.instantOf(answer.At)
	}
	if answer.Resource != "" {
		id = t.routes.learn(&f.target, answer)
	}
	if !answer.At.IsZero() && slices.ContainsFunc(fields, varies) {
		// The answer belongs to the group that the request would get now.
		before := shift(fields, isPooled)
		t.learnSharing(f.target.Host, id-before, fields, sightingOf(answer, f.at, now, t.inFlight))
		change := shift(fields, isPooled) - before
		id, f.target.Group = id+change, f.target.Group+change
	}
	overlapping := f.pace.finished - f.finishedBefore
	f.pace.finished++
	if answer.Refused || id != f.id {
		f.pace.forecast.sent.remove(f.at)
	}
	if id == f.id {
		f.pace.learn(f, answer, now, overlapping, t.maxWait())
	} else {
		t.update(id, now, func(p *pace) { p.learn(f, answer, now, overlapping, t.maxWait()) })
	}
	if answer.PausesAll && id != f.target.Group && answer.Wait <= t.maxWait() {
		t.update(f.target.Group, now, func(p *pace) {
			p.pause.extend(pause{now + answer.Wait, SpreadAfter(answer.Wait), true}, now)
		})
	}
	t.endFlight(f, now)
}

// update changes a pace that the caller has no flight in. The caller holds the lock.
func (t *Table) update(id uint64, now instant, change func(*pace)) {
	p := t.get(id, now)
	change(p)
	p.wakeFirst()
	t.dropIfUnneeded(id, p, now)
}

// shareGroupPause makes the pace of a resource observe a refusal that holds for its whole group.
// The caller holds the lock.
func (t *Table) shareGroupPause(target *Target, id uint64, p *pace, now instant) {
	if id == target.Group {
		return
	}
	if group := t.byID[target.Group]; group != nil && group.pause.refusal && group.pause.until > now {
		p.pause.extend(group.pause, now)
	}
}

// Abandon ends a flight that was not sent after all.
func (t *Table) Abandon(f *Flight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f.pace.forecast.sent.remove(f.at)
	t.endFlight(f, f.at)
}

func (t *Table) endFlight(f *Flight, now instant) {
	t.inFlight--
	f.pace.inFlight--
	f.pace.wakeFirst()
	t.dropIfUnneeded(f.id, f.pace, now)
}

// Postpone notes that f, which something else has held up, can leave only now. It reports whether a
// pause has begun in the meantime and is still running.
func (t *Table) Postpone(f *Flight, at time.Time) (isPaused bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, p := t.instantOf(at), f.pace
	if now-f.at > time.Millisecond { // Less makes no difference, and is not worth a search.
		p.forecast.sent.remove(f.at)
		p.forecast.send(now)
		f.at, p.lastSent = now, now
	}
	t.shareGroupPause(&f.target, f.id, p, now)
	return p.pause.until > max(f.pausedUntil, now)
}
