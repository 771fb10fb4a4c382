package engine

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/line"
)

// This file keeps the lines of waiters: one for each count and key that anyone waits for.

// maxWaitersInAll bounds a count's waiters over all keys. A queue with a larger MaxWaiters raises it to that.
const maxWaitersInAll = 1 << 16

// lines holds the lines of a store. Only the first waiter of a line asks the store, so the cost of
// a waiter does not depend on how many there are.
//
// Its lock guards all its lines, and their seats and places. The lock of the gates may be held while
// it is taken, but never the reverse.
type lines struct {
	open    atomic.Int64 // the number of lines, for reading without the lock
	mu      sync.Mutex
	byKey   map[lineKey]*waitLine
	tallies map[string]*tally // by the count's ID
}

type lineKey struct{ countID, key string }

// tally sums up the lines of one count.
type tally struct{ lines, seated int }

// waitLine is the line for one count and key. It exists only while it has a waiter, a seat or a holder.
type waitLine struct {
	id    lineID
	tally *tally
	// turns orders the requests that wait for this line's limit now. Seats bound the line's length: a
	// request takes one in each line that refuses it on arrival, and keeps them until it is done.
	turns line.Turns[*place]
	seats line.Seats[*Waiter]
	first atomic.Pointer[place] // of turns, for reading without the lock
	// holder waits in another line. Requests that rank after it must leave heldUnits of this limit free.
	holder    atomic.Pointer[Waiter]
	heldUnits int64
	firstAt   atomic.Int64 // when the first waiter expects to go, or 0
	// size is that of the newest waiter's limit, and isMixed is set once two sizes have been in the line.
	size    *algo.Limit
	isMixed bool
	openers int // the waiters in turns whose charges may come back
}

func (ls *lines) inUse() bool { return ls.open.Load() > 0 }

// lineID names a line, which need not exist. It is zero for a limit that no one can wait for.
type lineID struct {
	lines *lines
	lineKey
}

// lineOf returns the line for key. It belongs to the count if one is known, and else to the queue.
func lineOf(count *Count, queue *Queue, key string) lineID {
	switch {
	case count != nil:
		return lineID{&count.store.lines, lineKey{count.ID, key}}
	case queue != nil:
		return lineID{&queue.lines, lineKey{key: key}}
	}
	return lineID{}
}

func (op *Op) line() lineID { return lineOf(op.Count, op.Queue, op.Key) }

// read calls use with the line locked, if it exists.
func (id lineID) read(use func(*waitLine)) {
	if id.lines == nil || !id.lines.inUse() {
		return
	}
	id.lines.mu.Lock()
	defer id.lines.mu.Unlock()
	if l := id.lines.byKey[id.lineKey]; l != nil {
		use(l)
	}
}

// edit calls change with the line locked, and makes the line if need be.
func (id lineID) edit(editor *Waiter, change func(*waitLine)) {
	ls := id.lines
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byKey[id.lineKey]
	if l == nil {
		if ls.byKey == nil {
			ls.byKey, ls.tallies = make(map[lineKey]*waitLine), make(map[string]*tally)
		}
		if ls.tallies[id.countID] == nil {
			ls.tallies[id.countID] = new(tally)
		}
		l = &waitLine{id: id, tally: ls.tallies[id.countID]}
		l.tally.lines++
		ls.byKey[id.lineKey] = l
		ls.open.Add(1)
	}
	change(l)
	l.settle(editor)
}

// settle must follow each change of the locked line. If the first waiter has changed, it wakes the new
// one and the old one, except for the editor, who is awake. It deletes the line if that is empty.
func (l *waitLine) settle(editor *Waiter) {
	var first *place
	if p := l.turns.First(); p != nil {
		first = p.Waiter
	}
	if wasFirst := l.first.Load(); first != wasFirst {
		l.first.Store(first)
		l.firstAt.Store(0)
		for _, p := range [...]*place{first, wasFirst} {
			if p != nil && p.waiter != editor {
				p.waiter.alarm.Ring()
			}
		}
	}
	if first != nil || l.seats.Len() > 0 || l.holder.Load() != nil {
		return
	}
	ls := l.id.lines
	delete(ls.byKey, l.id.lineKey)
	l.tally.lines--
	if l.tally.lines == 0 {
		delete(ls.tallies, l.id.countID)
	}
	stillOpen := ls.open.Add(-1)
	if stillOpen == 0 {
		ls.byKey, ls.tallies = nil, nil // A map never shrinks.
	}
}

// hasOtherSize reports whether any waiter of the locked line may have another quota or burst than size.
func (l *waitLine) hasOtherSize(size *algo.Limit) bool {
	return l.isMixed || l.size != nil && size != nil && (l.size.Quota != size.Quota || l.size.Burst != size.Burst)
}

// wake makes the first waiter try again, as units may have come free.
func (id lineID) wake() {
	if id.lines != nil && id.lines.inUse() {
		id.read((*waitLine).wakeFirst)
	}
}

func (c *Count) wake(key string) {
	if c.store.lines.inUse() {
		lineOf(c, nil, key).wake()
	}
}

func (l *waitLine) wakeFirst() {
	if first := l.first.Load(); first != nil {
		first.waiter.wake()
	}
}

// seat is a waiter's seat in a line. It has none if line is nil.
type seat struct {
	line.Seat[*Waiter]
	line *waitLine
}

// take seats w in the locked line. If the line is full, w may displace another waiter. It reports false
// if there is no room.
func (s *seat) take(l *waitLine, w *Waiter, rank line.Rank, maxWaiters int) bool {
	if l.seats.Len() >= maxWaiters || l.tally.seated >= max(maxWaiters, maxWaitersInAll) {
		other := l.seats.YieldsTo(rank.Party)
		if other == nil {
			return false
		}
		l.seats.Free(other)
		l.tally.seated--
		other.Waiter.isDisplaced.Store(true)
		other.Waiter.alarm.Ring()
	}
	s.Waiter, s.line = w, l
	l.seats.Take(&s.Seat, rank)
	l.tally.seated++
	return true
}

// free gives the seat up, if the waiter still has it.
func (s *seat) free() {
	l := s.line
	if l == nil {
		return
	}
	l.id.lines.mu.Lock()
	defer l.id.lines.mu.Unlock()
	wasTaken := s.freeLocked()
	if wasTaken {
		l.settle(s.Waiter)
	}
}

// freeLocked is free for a locked line. It reports false if a newcomer has taken the seat.
func (s *seat) freeLocked() (wasTaken bool) {
	l := s.line
	s.line = nil
	if !s.IsTaken() {
		return false
	}
	l.seats.Free(&s.Seat)
	l.tally.seated--
	return true
}

// place is a waiter's place in the order of a line. It has none if line is nil.
type place struct {
	line.Place[*place]
	waiter *Waiter
	line   *waitLine
	opens  bool // The waiter's charge may come back.
}

func (p *place) isIn(id lineID) bool { return p.line != nil && p.line.id == id }

func (p *place) isFirst() bool { return p.line.first.Load() == p }

// join puts p in the locked line.
func (p *place) join(l *waitLine, rank line.Rank, units int64, opens bool) {
	p.Waiter, p.line, p.opens = p, l, opens
	l.turns.Join(&p.Place, rank, units)
	if opens {
		l.openers++
	}
}

// leave gives the place up, if it is taken. It also frees s, which may be nil, if that is in the same
// line. If the waiter was served, its caller's turn is over.
func (p *place) leave(wasServed bool, s *seat) {
	l := p.line
	if l == nil {
		return
	}
	l.id.lines.mu.Lock()
	defer l.id.lines.mu.Unlock()
	p.leaveLocked(wasServed)
	if s != nil && s.line == l {
		s.freeLocked()
	}
	l.settle(p.waiter)
}

func (p *place) leaveLocked(wasServed bool) {
	l := p.line
	if wasServed {
		l.turns.EndTurn(&p.Place, arrivals.Add(1))
	}
	l.turns.Leave(&p.Place)
	if p.opens {
		l.openers--
	}
	p.line = nil
}

// arrivals numbers waiters and turns. It is one sequence, so that a rank means the same in every line.
var arrivals atomic.Int64
