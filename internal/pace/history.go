package pace

// This file remembers when a pace's requests were sent.

import (
	"slices"
	"sort"
	"time"
)

// maxMarks bounds a history. Beyond it, requests are remembered less exactly.
const maxMarks = 512

// history counts the requests that were sent and not refused. Requests that were sent close together
// share a mark, which has the time of the last of them, so none seems older than it is.
type history struct {
	marks     []mark
	forgotten int64 // the total before the first mark
}

// mark says that total requests had been sent by a time.
type mark struct {
	at    instant
	total int64
}

func (h *history) total() int64 { return h.totalBefore(len(h.marks)) }

func (h *history) totalBefore(index int) int64 {
	if index == 0 {
		return h.forgotten
	}
	return h.marks[index-1].total
}

// firstAfter returns the index of the first mark after t.
func (h *history) firstAfter(t instant) int {
	return sort.Search(len(h.marks), func(i int) bool { return h.marks[i].at > t })
}

// upTo counts the requests up to and including t.
func (h *history) upTo(t instant) int64 { return h.totalBefore(h.firstAfter(t)) }

// between counts the requests after from, up to and including to.
func (h *history) between(from, to instant) int64 {
	return h.upTo(to) - h.upTo(from)
}

// nthLast returns when the nth last of the requests up to t was sent, counting from 1.
func (h *history) nthLast(n int64, t instant) (at instant, isRemembered bool) {
	number := h.upTo(t) - n + 1
	if n < 1 || number <= h.forgotten {
		return 0, false
	}
	return h.marks[sort.Search(len(h.marks), func(i int) bool { return h.marks[i].total >= number })].at, true
}

// add records a request. One mark may span grain, and marks that are older than keep may be dropped.
func (h *history) add(now instant, grain, keep time.Duration) {
	n := len(h.marks)
	if n > 0 && now <= h.marks[n-1].at || n > 1 && now-h.marks[n-2].at <= grain {
		last := &h.marks[n-1]
		last.at, last.total = max(last.at, now), last.total+1
		return
	}
	if n == cap(h.marks) || n == maxMarks {
		h.makeRoom(now - keep)
	}
	h.marks = append(h.marks, mark{now, h.total() + 1})
}

// makeRoom drops the marks up to oldest. If that leaves too many, it merges the older half in pairs.
func (h *history) makeRoom(oldest instant) {
	first := h.firstAfter(oldest)
	h.forgotten = h.totalBefore(first)
	h.marks = slices.Delete(h.marks, 0, first)
	if len(h.marks) < maxMarks {
		return
	}
	for i := range maxMarks / 4 {
		h.marks[i] = h.marks[2*i+1]
	}
	h.marks = slices.Delete(h.marks, maxMarks/4, maxMarks/2)
}

// remove takes back a request that was added at t, unless it has been forgotten.
func (h *history) remove(t instant) {
	first := h.firstAfter(t - 1)
	if first == len(h.marks) || h.marks[first].total == h.totalBefore(first) {
		return
	}
	for i := first; i < len(h.marks); i++ {
		h.marks[i].total--
	}
}
