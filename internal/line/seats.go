package line

import "container/heap"

// This file chooses the waiter that has to leave when a line is full.

// Seats counts the waiters of a line, and knows who gives way to a newcomer when it is full.
// The zero value is empty.
type Seats[T any] struct {
	taken int
	rows  map[Party]*row[T]
	// Both heaps have a row of the lowest priority on top. In byNewest it is the row with the newest
	// waiter, and in byLength the longest row.
	byNewest, byLength heapOf[*row[T]]
}

// row is the seats of one party, oldest first. An empty row is deleted.
type row[T any] struct {
	Party
	seats                    list[Seat[T], *Seat[T]]
	newestIndex, lengthIndex int
}

// Seat is a waiter in Seats. The zero value is not taken.
type Seat[T any] struct {
	Waiter  T
	arrival int64
	row     *row[T]
	link    links[Seat[T]]
}

func (s *Seat[T]) links() *links[Seat[T]] { return &s.link }

// IsTaken reports whether the seat is in a Seats.
func (s *Seat[T]) IsTaken() bool { return s.row != nil }

// Len returns the number of waiters.
func (s *Seats[T]) Len() int { return s.taken }

// Take seats a newcomer.
func (s *Seats[T]) Take(seat *Seat[T], rank Rank) {
	if s.rows == nil {
		s.rows = make(map[Party]*row[T])
		s.byNewest.before, s.byNewest.index = (*row[T]).isNewer, func(r *row[T]) *int { return &r.newestIndex }
		s.byLength.before, s.byLength.index = (*row[T]).isLonger, func(r *row[T]) *int { return &r.lengthIndex }
	}
	r, known := s.rows[rank.Party]
	if !known {
		r = &row[T]{Party: rank.Party}
		s.rows[rank.Party] = r
	}
	seat.arrival, seat.row = rank.Arrival, r
	r.seats.insertAfter(seat, r.seats.back)
	s.taken++
	if known {
		s.reorder(r)
		return
	}
	heap.Push(&s.byNewest, r)
	heap.Push(&s.byLength, r)
}

// Free gives a seat up.
func (s *Seats[T]) Free(seat *Seat[T]) {
	r := seat.row
	if r.seats.length == 1 {
		heap.Remove(&s.byNewest, r.newestIndex)
		heap.Remove(&s.byLength, r.lengthIndex)
		delete(s.rows, r.Party)
	} else {
		r.seats.remove(seat)
		s.reorder(r)
	}
	seat.row = nil
	s.taken--
}

// YieldsTo returns the seat that a newcomer may take, or nil. Only waiters of the lowest priority
// yield. If the newcomer's priority is higher, the newest of them does. If it is equal, the caller
// with the most seats yields its newest, unless it would then have fewer than the newcomer's caller.
func (s *Seats[T]) YieldsTo(newcomer Party) *Seat[T] {
	if s.taken == 0 {
		return nil
	}
	longest, own := s.byLength.items[0], 0
	if r := s.rows[newcomer]; r != nil {
		own = r.seats.length
	}
	switch {
	case longest.Headroom > newcomer.Headroom:
		return s.byNewest.items[0].newest()
	case longest.Headroom == newcomer.Headroom && longest.seats.length > own+1:
		return longest.newest()
	}
	return nil
}

func (s *Seats[T]) reorder(r *row[T]) {
	heap.Fix(&s.byNewest, r.newestIndex)
	heap.Fix(&s.byLength, r.lengthIndex)
}

func (r *row[T]) newest() *Seat[T] { return r.seats.back }

func (r *row[T]) isNewer(other *row[T]) bool {
	if r.Headroom != other.Headroom {
		return r.Headroom > other.Headroom
	}
	return r.newest().arrival > other.newest().arrival
}

func (r *row[T]) isLonger(other *row[T]) bool {
	if r.Headroom == other.Headroom && r.seats.length != other.seats.length {
		return r.seats.length > other.seats.length
	}
	return r.isNewer(other)
}
