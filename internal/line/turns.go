// Package line puts waiters in a fair order, and chooses who has to leave when there are too many.
// It has no lock and no clock. Every step takes time that grows at most with the logarithm of the
// number of callers.
package line

import (
	"container/heap"
	"slices"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file decides which waiter goes next.

// Rank is what a waiter's place depends on.
type Rank struct {
	Party
	// Arrival is lower for those who came earlier. No two waiters have the same.
	Arrival int64
}

// Party is the waiters of one caller at one priority. Those with less headroom have the higher priority.
type Party struct {
	Headroom int
	Caller   string
}

// Turns orders waiters. Those with less headroom go first. Among equals, callers take turns, and
// one caller's waiters go in order of arrival. The zero value is empty.
type Turns[T any] struct {
	flows   map[Party]*flow[T]
	order   heapOf[*flow[T]]
	classes []class
}

// flow is the waiters of one party, in order of arrival. An empty flow is deleted.
type flow[T any] struct {
	Party
	turn   int64 // lower goes first
	places list[Place[T], *Place[T]]
	units  int64
	index  int
}

// class sums up the waiters with one headroom.
type class struct {
	headroom   int
	units      int64
	firstUnits int64 // of each flow's first waiter
}

// Place is a waiter in Turns. The zero value is not in a line.
type Place[T any] struct {
	Waiter  T
	arrival int64
	units   int64
	flow    *flow[T]
	link    links[Place[T]]
}

func (p *Place[T]) links() *links[Place[T]] { return &p.link }

// maxUnits is the most that one waiter counts for, so that no sum overflows.
const maxUnits = 1 << 40

// Join gives p its place. The units are what the waiter will use up when its turn comes.
func (t *Turns[T]) Join(p *Place[T], rank Rank, units int64) {
	f := t.flows[rank.Party]
	if f == nil {
		if t.flows == nil {
			t.flows = make(map[Party]*flow[T])
			t.order.before = (*flow[T]).goesBefore
			t.order.index = func(f *flow[T]) *int { return &f.index }
		}
		f = &flow[T]{Party: rank.Party, turn: rank.Arrival}
		t.flows[rank.Party] = f
		heap.Push(&t.order, f)
	}
	p.flow, p.arrival, p.units = f, rank.Arrival, min(units, maxUnits)
	t.count(f, -1)
	f.insert(p)
	f.units += p.units
	t.count(f, +1)
}

// insert puts p in order of arrival. It searches from both ends, because a waiter is usually either
// new, and belongs at the back, or comes from the front of another line, and belongs near the front.
func (f *flow[T]) insert(p *Place[T]) {
	front, back := f.places.front, f.places.back
	for back != nil && back.arrival > p.arrival && front.arrival < p.arrival {
		front, back = front.link.next, back.link.previous
	}
	if back != nil && back.arrival > p.arrival {
		back = front.link.previous
	}
	f.places.insertAfter(p, back)
}

// Leave takes p out, and leaves its caller's turn as it is.
func (t *Turns[T]) Leave(p *Place[T]) {
	f := p.flow
	t.count(f, -1)
	f.places.remove(p)
	f.units -= p.units
	p.flow = nil
	t.count(f, +1)
	if f.places.length == 0 {
		heap.Remove(&t.order, f.index)
		delete(t.flows, f.Party)
	}
}

// EndTurn sends the caller of p behind the others. The number now must be above every arrival so far.
func (t *Turns[T]) EndTurn(p *Place[T], now int64) {
	p.flow.turn = now
	heap.Fix(&t.order, p.flow.index)
}

// First returns the place whose turn it is, or nil if no one waits.
func (t *Turns[T]) First() *Place[T] {
	if t.order.Len() == 0 {
		return nil
	}
	return t.order.items[0].first()
}

// Ahead reports whether a waiter with rank would find anyone before it. If it is the latest to arrive,
// higher and equal are lower bounds on the units that go before it, at a higher priority and at its own.
func (t *Turns[T]) Ahead(rank Rank) (anyone bool, higher, equal int64) {
	if t.order.Len() == 0 {
		return false, 0, 0
	}
	first, own := t.order.items[0], t.flows[rank.Party]
	switch {
	case first == own:
		anyone = first.first().arrival < rank.Arrival
	case own != nil:
		anyone = true
	default:
		anyone = first.goesBefore(&flow[T]{Party: rank.Party, turn: rank.Arrival})
	}
	for _, c := range t.classes {
		if c.headroom < rank.Headroom {
			higher = wide.Add(higher, max(c.units, 0))
		} else if c.headroom == rank.Headroom {
			equal = c.firstUnits
		}
	}
	if own != nil {
		equal += own.units - own.first().units
	}
	return anyone, higher, max(equal, 0)
}

func (f *flow[T]) first() *Place[T] { return f.places.front }

func (f *flow[T]) goesBefore(other *flow[T]) bool {
	if f.Headroom != other.Headroom {
		return f.Headroom < other.Headroom
	}
	return f.turn < other.turn
}

// count adds f to its class, or with sign -1 takes it off. There are at most 101 classes.
func (t *Turns[T]) count(f *flow[T], sign int64) {
	if f.places.length == 0 {
		return
	}
	i := slices.IndexFunc(t.classes, func(c class) bool { return c.headroom == f.Headroom })
	if i < 0 {
		i, t.classes = len(t.classes), append(t.classes, class{headroom: f.Headroom})
	}
	t.classes[i].units += sign * f.units
	t.classes[i].firstUnits += sign * f.first().units
}
