package engine

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/line"
)

// This file keeps the lines of waiters: one for each count and key that anyone waits for.

// maxWaitersInAll bounds a count's waiters over all keys, unless one key may have more.
const maxWaitersInAll = 1 << 16

// lines holds the lines of a store. Only the first waiter of a line asks the store, so the cost of
// a waiter does not depend on how many there are.
type lines struct {
	open   atomic.Int64 // the number of lines, for reading without the lock
	mu     sync.Mutex
	byKey  map[lineKey]*waitLine
	seated map[string]int // by the count's ID
}

type lineKey struct{ countID, key string }

type waitLine struct {
	// turns has those whom this line's limit keeps waiting now. Seats bound the line: a request takes
	// one in each line that keeps it waiting when it arrives, and keeps them to the end.
	turns line.Turns[*Waiter]
	seats line.Seats[*Waiter]
	// holder waits in another line, and has heldUnits of this line's limit kept for it.
	holder    *Waiter
	heldUnits int64
	firstAt   int64 // when the first waiter expects to go, or 0
	openers   int   // the waiters in turns whose charges may come back
}

func (ls *lines) inUse() bool { return ls.open.Load() > 0 }

// lineID names a line, which need not exist. The zero lineID is that of a limit that no one can wait for.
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

// edit calls change with the line locked. It makes the line if need be, and drops it if it ends up
// empty. If another waiter is then first, it rouses that one and the one that was, but not the editor.
func (id lineID) edit(editor *Waiter, change func(*waitLine)) {
	ls := id.lines
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byKey[id.lineKey]
	if l == nil {
		if ls.byKey == nil {
			ls.byKey, ls.seated = make(map[lineKey]*waitLine), make(map[string]int)
		}
		l = new(waitLine)
		ls.byKey[id.lineKey] = l
		ls.open.Add(1)
	}
	wasFirst := l.turns.First()
	change(l)
	if first := l.turns.First(); first != wasFirst {
		l.firstAt = 0
		for _, p := range [...]*line.Place[*Waiter]{first, wasFirst} {
			if p != nil && p.Waiter != editor {
				rouse(p)
			}
		}
	}
	if l.turns.First() == nil && l.seats.Len() == 0 && l.holder == nil {
		delete(ls.byKey, id.lineKey)
		if ls.open.Add(-1) == 0 {
			ls.byKey, ls.seated = nil, nil // A map never shrinks.
		}
	}
}

// wake makes the first waiter try again, as units may have come free.
func (id lineID) wake() { id.read(func(l *waitLine) { rouse(l.turns.First()) }) }

func rouse(p *line.Place[*Waiter]) {
	if p != nil {
		p.Waiter.alarm.Ring()
	}
}

// seat is a waiter's seat in a line.
type seat struct {
	line.Seat[*Waiter]
	in lineID
}

// take seats the waiter, if need be in place of another. It reports false if there is no room.
func (s *seat) take(rank line.Rank, maxWaiters int) (taken bool) {
	s.in.edit(s.Waiter, func(l *waitLine) {
		seated := s.in.lines.seated
		if l.seats.Len() >= maxWaiters || seated[s.in.countID] >= max(maxWaiters, maxWaitersInAll) {
			other := l.seats.YieldsTo(rank.Party)
			if other == nil {
				return
			}
			l.seats.Free(other)
			seated[s.in.countID]--
			other.Waiter.isDisplaced.Store(true)
			other.Waiter.alarm.Ring()
		}
		l.seats.Take(&s.Seat, rank)
		seated[s.in.countID]++
		taken = true
	})
	return taken
}

func (s *seat) free() {
	s.in.edit(s.Waiter, func(l *waitLine) {
		if !s.IsTaken() {
			return
		}
		l.seats.Free(&s.Seat)
		seated := s.in.lines.seated
		seated[s.in.countID]--
		if seated[s.in.countID] == 0 {
			delete(seated, s.in.countID)
		}
	})
}

// place is a waiter's place in the order of a line. The zero place is in none.
type place struct {
	line.Place[*Waiter]
	in    lineID
	opens bool // The waiter's charge may come back.
}

func (p *place) isTaken() bool { return p.in.lines != nil }

func (p *place) join(in lineID, rank line.Rank, units int64, opens bool) {
	p.in, p.opens = in, opens
	in.edit(p.Waiter, func(l *waitLine) {
		l.turns.Join(&p.Place, rank, units)
		if opens {
			l.openers++
		}
	})
}

// leave gives the place up, if it is taken. If the waiter was served, its caller's turn is over.
func (p *place) leave(wasServed bool) {
	if !p.isTaken() {
		return
	}
	p.in.edit(p.Waiter, func(l *waitLine) {
		if wasServed {
			l.turns.EndTurn(&p.Place, arrivals.Add(1))
		}
		l.turns.Leave(&p.Place)
		if p.opens {
			l.openers--
		}
	})
	p.in = lineID{}
}

func (p *place) isFirst() (first bool) {
	p.in.read(func(l *waitLine) { first = l.turns.First() == &p.Place })
	return first
}

// arrivals numbers waiters and turns. It is one sequence, so that a rank means the same in every line.
var arrivals atomic.Int64
