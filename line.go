package ratelimit

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// maxWaitersInAll bounds a limiter's waiters over all keys, unless one key may have more.
const maxWaitersInAll = 1 << 16

// lines holds the callers who wait for a limiter, in order for each key. Only the first of a line
// asks the limiter, so the cost of a waiter does not depend on how many there are.
type lines struct {
	mu      sync.Mutex
	waiting atomic.Int64
	byKey   map[string]*line
}

type line struct {
	waiters list.List
	units   int64     // the sum of their costs
	turn    time.Time // when the first expects to go
	latest  time.Time // no deadline of theirs is later
}

// waiter is a place in a line.
type waiter struct {
	lines    *lines
	key      string
	cost     int64
	deadline time.Time
	// impatient is set if someone ahead may outstay the deadline. Others need no timer: those ahead
	// leave by their own deadlines, which are no later.
	impatient bool

	line  *line
	place *list.Element
	rouse context.CancelFunc
}

// ahead returns the units that wait for key, and when the first of them expects to go.
func (ls *lines) ahead(key string) (units int64, turn time.Time) {
	if ls.waiting.Load() == 0 {
		return 0, turn
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byKey[key]; l != nil {
		return l.units, l.turn
	}
	return 0, turn
}

// join returns a place at the end of key's line, or nil if there is no room.
func (ls *lines) join(key string, cost int64, deadline time.Time, maxWaiters int) *waiter {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byKey[key]
	if ls.waiting.Load() >= int64(max(maxWaiters, maxWaitersInAll)) || l != nil && l.waiters.Len() >= maxWaiters {
		return nil
	}
	if l == nil {
		if ls.byKey == nil {
			ls.byKey = make(map[string]*line)
		}
		l = new(line)
		ls.byKey[key] = l
	}
	w := &waiter{lines: ls, key: key, cost: cost, deadline: deadline, line: l, impatient: deadline.Before(l.latest)}
	if !w.impatient {
		l.latest = deadline
	}
	w.place = l.waiters.PushBack(w)
	l.units = wide.Add(l.units, cost)
	ls.waiting.Add(1)
	return w
}

// wake makes the first waiter for key try again, as units may have come free.
func (ls *lines) wake(key string) {
	if ls.waiting.Load() == 0 {
		return
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byKey[key]; l != nil {
		l.rouseFirst()
	}
}

func (l *line) rouseFirst() {
	if w := l.waiters.Front().Value.(*waiter); w.rouse != nil {
		w.rouse()
	}
}

// listen returns a context that ends when ctx does or w is next roused, and whether w is first.
func (w *waiter) listen(ctx context.Context) (roused context.Context, first bool) {
	w.lines.mu.Lock()
	defer w.lines.mu.Unlock()
	if w.rouse != nil {
		w.rouse()
	}
	roused, w.rouse = context.WithCancel(ctx)
	return roused, w.line.waiters.Front() == w.place
}

// expect tells newcomers that no one behind w, who is first, goes before turn.
func (w *waiter) expect(turn time.Time) {
	w.lines.mu.Lock()
	defer w.lines.mu.Unlock()
	w.line.turn = turn
}

// leave gives up the place, if w is one, and lets the next waiter move up.
func (w *waiter) leave() {
	if w == nil {
		return
	}
	ls, l := w.lines, w.line
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if w.rouse != nil {
		w.rouse()
	}
	wasFirst := l.waiters.Front() == w.place
	l.waiters.Remove(w.place)
	l.units = max(l.units-w.cost, 1)
	switch {
	case ls.waiting.Add(-1) == 0:
		ls.byKey = nil // a map never shrinks
	case l.waiters.Len() == 0:
		delete(ls.byKey, w.key)
	case wasFirst:
		l.turn = time.Time{}
		l.rouseFirst()
	}
}
