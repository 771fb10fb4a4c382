package replay

// This file moves the clock, and takes each request from its arrival through its wait to its end.

import (
	"cmp"
	"container/heap"
	"math"

	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/hook"
)

const never = math.MaxInt64

// schedule is the requests that are waiting or running.
type schedule struct {
	timers timers
	rung   []*visit // those whose alarm has rung since their last step
	spare  []*visit
	serial int64
	err    error // the first
}

// visit is one request, from its arrival to its end.
type visit struct {
	Request
	exchange hook.Exchange
	schedule *schedule
	route    int
	isDenied bool

	isWaiting, isRung bool
	// While it is among the timers, these say when it is due and where it is.
	due, serial int64
	index       int
}

// Ring implements engine.Alarm.
func (v *visit) Ring() {
	if !v.isRung {
		v.isRung = true
		v.schedule.rung = append(v.schedule.rung, v)
	}
}

// arrive runs everything that is due before e arrives, and then starts the request of e.
func (p *replay) arrive(e *accesslog.Entry) {
	p.runUntil(e.At)
	p.store.moveTo(e.At)
	p.counts.arrive(e)
	v := p.newVisit()
	v.Set(e, p.proxies)
	wait, done, err := v.exchange.Start(v.HTTP, v)
	v.route, v.isDenied = p.choice.Route, p.choice.IsDenied
	p.advance(v, wait, done, err)
}

func (p *replay) newVisit() *visit {
	last := len(p.spare) - 1
	if last < 0 {
		return &visit{exchange: p.newExchange(), schedule: &p.schedule}
	}
	v := p.spare[last]
	p.spare = p.spare[:last]
	return v
}

// runUntil runs the waits and handlers that end by the given time.
func (p *replay) runUntil(until int64) {
	p.answerRings()
	for len(p.timers) > 0 && p.timers[0].due <= until {
		v := heap.Pop(&p.timers).(*visit)
		p.store.moveTo(v.due)
		if v.isWaiting {
			p.step(v, true)
		} else {
			p.serve(v)
		}
		p.answerRings()
	}
}

// answerRings steps the waiting requests that the engine has woken before their time.
func (p *replay) answerRings() {
	for i := 0; i < len(p.rung); i++ { //nolint:intrange // A step can ring further alarms.
		v := p.rung[i]
		v.isRung = false
		if v.isWaiting {
			heap.Remove(&p.timers, v.index)
			p.step(v, false)
		}
	}
	p.rung = p.rung[:0]
}

func (p *replay) step(v *visit, elapsed bool) {
	wait, done, err := v.exchange.Step(elapsed)
	p.advance(v, wait, done, err)
}

// advance acts on the engine's answer for v: it sets a timer, or counts v and ends it.
func (p *replay) advance(v *visit, wait engine.Wait, done bool, err error) {
	v.isWaiting = !done
	switch {
	case err != nil:
		p.err = cmp.Or(p.err, err)
		return
	case !done:
		p.setTimer(v, wait.Until)
		return
	}
	isRefused := v.isDenied || v.exchange.Request().Ops.IsRefused()
	p.counts.add(v, isRefused)
	end := p.store.now + int64(v.Entry.Duration)
	if p.RanPolicy {
		end = v.Entry.At + int64(v.Entry.Duration)
	}
	switch {
	case isRefused || !v.exchange.NeedsServing():
		p.retire(v)
	case end <= p.store.now:
		p.serve(v)
	default:
		p.setTimer(v, end)
	}
}

// serve ends the handler of v. All that a handler does to a limit happens at its end.
func (p *replay) serve(v *visit) {
	v.exchange.Serve(&discardWriter{}, v)
	p.retire(v)
}

func (p *replay) retire(v *visit) {
	v.exchange.Reset()
	p.spare = append(p.spare, v)
}

func (s *schedule) setTimer(v *visit, due int64) {
	s.serial++
	v.due, v.serial = due, s.serial
	heap.Push(&s.timers, v)
}

// timers is a heap of visits. At one instant handlers end before waits do, so that what they give back is not
// missed. Otherwise the timer that was set first goes first.
type timers []*visit

func (t timers) Len() int { return len(t) }

func (t timers) Less(i, j int) bool {
	switch a, b := t[i], t[j]; {
	case a.due != b.due:
		return a.due < b.due
	case a.isWaiting != b.isWaiting:
		return b.isWaiting
	default:
		return a.serial < b.serial
	}
}

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].index, t[j].index = i, j
}

func (t *timers) Push(item any) {
	v := item.(*visit)
	v.index = len(*t)
	*t = append(*t, v)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	v := (*t)[last]
	*t = (*t)[:last]
	return v
}
