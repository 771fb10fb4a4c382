package engine

import (
	"encoding/binary"
	"hash/maphash"
	"slices"

	"github.com/ratelimit/ratelimit/internal/line"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file moves a waiter between the lines of the limits that it needs.
//
// A waiter stands in one line at a time, that of a limit which refuses it. So one user's wait for
// their own limit holds up no one at the site's. Its rank is from its arrival, in whichever line.
//
// Two busy limits could send it back and forth for ever, each taken while it waits for the other.
// So when it has to return to a line, the units that it found free elsewhere are held for it.
//
// They could also send all waiters back and forth after each admission. So those who have been
// refused by the same limits queue at a gate, and only the first of them stands in those lines.

// position is where a waiter is.
type position struct {
	place     place
	seats     []*seat
	firstSeat seat // Most waiters need no other.
	gate      place
	isAtGate  bool // It has not yet been first at its gate.
	refusers  []refuser
	holds     []lineID
	// holdHeadroom is its headroom in the lines where it holds units. It is set while it holds none.
	holdHeadroom int
}

// refuser is a line in which a waiter has had to stand.
type refuser struct {
	line       lineID
	wasVisited bool // since the waiter passed its gate
}

// gates holds a line for each set of lines that waiters need together.
var gates lines

// moveTo puts the waiter in the line of op. It reports false if there is no room for a newcomer.
func (w *Waiter) moveTo(op *Op) bool {
	r, to := w.request, op.line()
	if w.seats == nil && !w.takeSeats() {
		return false
	}
	op.HasWaited = true
	w.releaseHolds()
	i := slices.IndexFunc(w.refusers, func(known refuser) bool { return known.line == to })
	switch {
	case i >= 0 && w.refusers[i].wasVisited:
		w.holdFreeUnits() // This comes first, because leaving lets the next waiter try.
	case i < 0:
		i, w.refusers = len(w.refusers), append(w.refusers, refuser{line: to})
		if i > 0 && !w.passGate(r.rank(op)) {
			w.place.leave(false)
			return true
		}
	}
	w.refusers[i].wasVisited = true
	w.place.leave(false)
	w.place.join(to, r.rank(op), op.Cost, op.MayReturn != store.Final && !op.Held)
	return true
}

// takeSeats takes a seat in the line of each op that refuses the newcomer.
func (w *Waiter) takeSeats() bool {
	r := w.request
	for i := range r.Ops {
		op := &r.Ops[i]
		if !op.Blocks() || slices.ContainsFunc(w.seats, func(s *seat) bool { return s.in == op.line() }) {
			continue
		}
		s := &w.firstSeat
		if len(w.seats) > 0 {
			s = new(seat)
		}
		s.Waiter, s.in = w, op.line()
		if !s.take(r.rank(op), r.queueOf(op).MaxWaiters) {
			return false
		}
		w.seats = append(w.seats, s)
	}
	return true
}

// passGate queues the waiter at the gate of its refusers, and reports whether it is first there.
func (w *Waiter) passGate(rank line.Rank) bool {
	var sum uint64 // The order of the lines makes no difference to a sum.
	for _, known := range w.refusers {
		sum += maphash.Comparable(hashSeed, known.line)
	}
	w.gate.leave(false)
	w.gate.join(lineID{&gates, lineKey{key: string(binary.BigEndian.AppendUint64(nil, sum))}}, rank, 0, false)
	w.isAtGate = !w.gate.isFirst()
	for i := 0; w.isAtGate && i < len(w.refusers); i++ {
		w.refusers[i].wasVisited = false
	}
	return !w.isAtGate
}

// mayTry reports whether it is the waiter's turn to ask the stores. If not, it holds nothing.
func (w *Waiter) mayTry() bool {
	if w.isAtGate {
		w.isAtGate = !w.gate.isFirst()
		return !w.isAtGate
	}
	if w.place.isFirst() {
		return true
	}
	// Only the first of a line holds units. So the oldest holder waits for no one who waits for it.
	w.releaseHolds()
	return false
}

// holdFreeUnits keeps for the waiter the units that it has found free in its other lines.
func (w *Waiter) holdFreeUnits() {
	w.holdHeadroom = w.awaited.Headroom
	for i := range w.request.Ops {
		op := &w.request.Ops[i]
		isRefuser := slices.ContainsFunc(w.refusers, func(known refuser) bool { return known.line == op.line() })
		if op.Blocks() || op.Optional || !isRefuser {
			continue
		}
		rank := w.request.rank(op)
		op.line().edit(w, func(l *waitLine) {
			if l.holder == nil || !l.holder.holdsBefore(rank) {
				l.holder, l.heldUnits = w, op.Cost+op.earlier
			}
		})
		w.holds = append(w.holds, op.line())
	}
}

// holdsBefore reports whether a request with rank must leave alone the units that w holds.
func (w *Waiter) holdsBefore(rank line.Rank) bool {
	if w.holdHeadroom != rank.Headroom {
		return w.holdHeadroom < rank.Headroom && w.arrival != rank.Arrival
	}
	return w.arrival < rank.Arrival
}

func (w *Waiter) releaseHolds() {
	for _, id := range w.holds {
		id.edit(w, func(l *waitLine) {
			if l.holder == w {
				l.holder = nil
				rouse(l.turns.First())
			}
		})
	}
	w.holds = w.holds[:0]
}

// leave takes the waiter out of everything. It may be called again.
func (w *Waiter) leave(wasServed bool) {
	w.releaseHolds()
	for _, s := range w.seats {
		s.free()
	}
	w.seats = w.seats[:0]
	w.gate.leave(wasServed)
	w.place.leave(wasServed)
}
