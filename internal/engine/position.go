package engine

import (
	"encoding/binary"
	"hash/maphash"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/line"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file moves a waiter between the lines of the limits that it needs.
//
// A waiter stands in one line at a time: the line of a limit that refuses it. So a user who waits for
// their own limit does not block the line of the site's limit. In every line, a waiter is ranked by
// the time of its first arrival.
//
// Two busy limits could starve a waiter, if each is used up while it waits for the other. So when it
// has to return to a line, the units that it found free in its other lines are held for it.
//
// Two busy limits could also move all their waiters to the other line after each admission. So
// waiters that need the same lines queue at a gate, and only the first of them stands in a line. The
// others cannot be overtaken, because an equal request finds that first one ahead of it, and then the gate.

// position is where a waiter is.
type position struct {
	place place
	seat  seat // in the line where it first stood
	// crossing is nil for a request with one op on a count, which never leaves its line.
	*crossing
}

// crossing is the position of a waiter that may need several lines.
type crossing struct {
	otherSeats []*seat // in the other lines that refused it when it arrived
	gate       place
	// isHeir is set while it waits at its gate with no place. The waiter ahead of it at the gate may then
	// give it a place. The lock of the gates guards the flag, and also the place while the flag is set.
	isHeir   bool
	isAtGate bool     // It waits to come first at its gate.
	visited  []lineID // the lines that it has left since it passed its gate
	holds    []lineID // the lines in which units are held for it
	// holdHeadroom is the priority of its holds. Other requests read it, so it changes only while holds is empty.
	holdHeadroom int
}

// gates holds a line for each set of lines that waiters need together.
var gates lines

// enter puts a newcomer in the line of op, with a seat in the line of each op that refuses it.
// It reports false if there is no room, or if the line has meanwhile become too long for it.
func (w *Waiter) enter(op *Op) (entered bool) {
	r, to := w.request, op.line()
	for i := range r.Ops {
		other := &r.Ops[i]
		isSeated := other.line() == to || slices.ContainsFunc(w.otherSeats, func(s *seat) bool { return s.line.id == other.line() })
		if !other.Blocks() || isSeated {
			continue
		}
		s, rank := new(seat), r.rank(other)
		other.line().edit(w, func(l *waitLine) { entered = s.take(l, w, rank, r.queueOf(other).MaxWaiters) })
		if !entered {
			return false
		}
		w.otherSeats = append(w.otherSeats, s)
	}
	rank := r.rank(op)
	to.edit(w, func(l *waitLine) {
		// A number that is drawn under the lock is the line's highest, so its place needs no search.
		w.arrival = arrivals.Add(1)
		rank.Arrival = w.arrival
		if more := op.unforeseenWait(l, rank); more > w.spare {
			op.Refuse(time.Duration(wide.Add(int64(op.RetryAfter), int64(more))))
			entered = false
			return
		}
		entered = w.seat.take(l, w, rank, w.queue.MaxWaiters)
		if entered {
			w.join(l, op, rank)
		}
	})
	return entered
}

// join puts the waiter in the locked line of op.
func (w *Waiter) join(l *waitLine, op *Op, rank line.Rank) {
	op.HasWaited = true
	l.isMixed, l.size = l.hasOtherSize(op.Limit), op.Limit
	w.place.join(l, rank, op.Cost, op.MayReturn != store.Final && !op.Held)
}

// moveTo takes the waiter from where it is to the line of op, or to the gate before that.
func (w *Waiter) moveTo(op *Op) {
	to, rank := op.line(), w.request.rank(op)
	if from := w.place.line; from != nil && !slices.Contains(w.visited, from.id) {
		w.visited = append(w.visited, from.id)
	}
	w.releaseHolds()
	if slices.Contains(w.visited, to) {
		w.holdFreeUnits() // This comes first, because leaving lets the next waiter try.
	} else if w.gate.line == nil {
		w.queueAtGate()
	}
	if w.isAtGate {
		return
	}
	w.place.leave(false, nil)
	to.edit(w, func(l *waitLine) { w.join(l, op, rank) })
}

// gateID returns the gate of the requests that need the same lines as this one, with the same headroom in each.
func (w *Waiter) gateID() lineID {
	type need struct {
		line     lineID
		headroom int
	}
	var sum uint64 // The order of the ops does not matter.
	for i := range w.request.Ops {
		if op := &w.request.Ops[i]; w.request.standsInLine(op) {
			sum += maphash.Comparable(hashSeed, need{op.line(), op.Headroom})
		}
	}
	return lineID{&gates, lineKey{key: string(binary.BigEndian.AppendUint64(nil, sum))}}
}

// queueAtGate puts the waiter at its gate.
func (w *Waiter) queueAtGate() {
	rank := w.request.rank(w.awaited)
	rank.Headroom = 0 // All at one gate have the same priority, whichever op sent them there.
	w.gateID().edit(w, func(l *waitLine) { w.gate.join(l, rank, 0, false) })
	w.yieldAtGate()
}

// yieldAtGate makes the waiter give up its place, unless it is first at its gate.
func (w *Waiter) yieldAtGate() {
	w.isAtGate = !w.gate.isFirst()
	if w.isAtGate {
		w.releaseHolds()
		w.place.leave(false, nil)
		w.gate.line.id.read(func(*waitLine) { w.isHeir = true })
	}
}

// joinOthersAtGate is for a waiter that is first in its line and has not been to its gate. If others wait
// there, it joins them. They stand in no line, so it would otherwise overtake them.
func (w *Waiter) joinOthersAtGate() {
	exists := false
	w.gateID().read(func(*waitLine) { exists = true })
	if exists {
		w.queueAtGate()
	}
}

// leaveGate lets the next waiter through the gate. That one is put in this waiter's line at once, or
// else a later request could go before it has woken.
func (w *Waiter) leaveGate(wasServed bool) {
	gate := w.gate.line
	if gate == nil {
		return
	}
	gates.mu.Lock()
	defer gates.mu.Unlock()
	w.gate.leaveLocked(wasServed)
	if next := gate.turns.First(); next != nil && next.Waiter.waiter.isHeir && w.place.line != nil {
		next.Waiter.waiter.inherit(w.place.line.id, w)
	}
	gate.settle(w)
}

// inherit puts w, an heir, in the line that from is about to leave. It runs on the goroutine of from,
// which holds the lock of the gates. That is safe, because an heir changes nothing without that lock.
func (w *Waiter) inherit(in lineID, from *Waiter) {
	for i := range w.request.Ops {
		if op := &w.request.Ops[i]; !op.Optional && op.Cost > 0 && op.line() == in {
			rank := w.request.rank(op)
			in.edit(from, func(l *waitLine) { w.join(l, op, rank) })
			w.isHeir = false
			return
		}
	}
}

// passGate lets the waiter through its gate if it is first there or has inherited a place.
func (w *Waiter) passGate() {
	gates.mu.Lock()
	defer gates.mu.Unlock()
	if w.isHeir && !w.gate.isFirst() {
		return
	}
	w.isHeir, w.isAtGate, w.visited = false, false, w.visited[:0]
}

// mayTry reports whether it is the waiter's turn to ask the stores. If not, it releases its holds.
func (w *Waiter) mayTry() bool {
	if w.crossing == nil {
		return w.place.isFirst()
	}
	switch {
	case w.gate.line != nil && !w.isAtGate:
		w.yieldAtGate() // A waiter of higher rank may have come since.
	case w.gate.line == nil && gates.inUse() && w.place.isFirst():
		w.joinOthersAtGate()
	}
	if w.isAtGate {
		w.passGate()
	}
	if w.isAtGate {
		return false
	}
	if w.place.line == nil || w.place.isFirst() {
		return true
	}
	// Its holds could block the waiter ahead of it, which would be a deadlock.
	w.releaseHolds()
	return false
}

// holdFreeUnits keeps for the waiter the units that it has found free in the lines that it has left.
func (w *Waiter) holdFreeUnits() {
	w.holdHeadroom = w.awaited.Headroom
	for i := range w.request.Ops {
		op := &w.request.Ops[i]
		if op.Blocks() || op.Optional || !slices.Contains(w.visited, op.line()) {
			continue
		}
		rank := w.request.rank(op)
		op.line().edit(w, func(l *waitLine) {
			if holder := l.holder.Load(); holder == nil || !holder.holdsBefore(rank) {
				l.holder.Store(w)
				l.heldUnits = op.Cost + op.earlier
			}
		})
		w.holds = append(w.holds, op.line())
	}
}

// holdsBefore reports whether a request with rank must leave the units that w holds. It is false for w itself.
func (w *Waiter) holdsBefore(rank line.Rank) bool {
	if w.holdHeadroom != rank.Headroom {
		return w.holdHeadroom < rank.Headroom && w.arrival != rank.Arrival
	}
	return w.arrival < rank.Arrival
}

// releaseHolds frees the waiter's held units, except where a waiter of higher rank has taken them over.
func (w *Waiter) releaseHolds() {
	for _, id := range w.holds {
		id.edit(w, func(l *waitLine) {
			if l.holder.Load() == w {
				l.holder.Store(nil)
				l.wakeFirst()
			}
		})
	}
	w.holds = w.holds[:0]
}

// leave gives up the waiter's holds, gate, place and seats. A second call does nothing.
func (w *Waiter) leave(wasServed bool) {
	if w.crossing != nil {
		w.releaseHolds()
		w.leaveGate(wasServed)
		for _, s := range w.otherSeats {
			s.free()
		}
	}
	w.place.leave(wasServed, &w.seat)
	w.seat.free()
}
