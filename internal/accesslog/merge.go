package accesslog

// This file reads several logs at once, and merges them by time.

import (
	"slices"
	"sort"
	"time"
)

// batchSize is how many entries go from one goroutine to another at a time.
const batchSize = 512

// stream is the sorted entries of one log, which a goroutine of its own reads.
type stream struct {
	batches chan []*Entry
	rest    []*Entry // of the current batch

	// These may be read once batches is closed.
	summary Summary
	err     error
}

func (s *stream) fill(source Source, format *Format, bound time.Duration, stop <-chan struct{}) {
	defer close(s.batches)
	sorted, batch := sorter{bound: bound}, make([]*Entry, 0, batchSize)
	send := func() bool {
		select {
		case s.batches <- batch:
			batch = make([]*Entry, 0, batchSize)
			return true
		case <-stop:
			return false
		}
	}
	s.err = scan(source, format, &s.summary, func(e *Entry) bool {
		if sorted.add(e) {
			s.summary.Late++
		}
		for sorted.hasDue() {
			batch = append(batch, sorted.take())
		}
		return len(batch) < batchSize || send()
	})
	batch = append(batch, sorted.held...)
	if s.err == nil && len(batch) > 0 {
		send()
	}
}

// hasMore waits until the stream has an entry, or has ended.
func (s *stream) hasMore() bool {
	if len(s.rest) == 0 {
		s.rest = <-s.batches
	}
	return len(s.rest) > 0
}

// Read gives use the entries of all sources, on the caller's goroutine and in order of arrival. Lines
// that are out of order by up to bound are sorted. It stops at the first error, such as a source with
// no readable line.
func Read(sources []Source, format Format, bound time.Duration, use func(*Entry)) (Summary, error) {
	stop := make(chan struct{})
	defer close(stop)
	streams := make([]*stream, len(sources))
	var waiting []*stream // by the time of their next entry
	enter := func(s *stream) error {
		if !s.hasMore() {
			return s.err
		}
		i := sort.Search(len(waiting), func(i int) bool { return waiting[i].rest[0].At > s.rest[0].At })
		waiting = slices.Insert(waiting, i, s)
		return nil
	}
	for i, source := range sources {
		streams[i] = &stream{batches: make(chan []*Entry, 2)}
		go streams[i].fill(source, &format, bound, stop)
		if err := enter(streams[i]); err != nil {
			return Summary{}, err
		}
	}
	for len(waiting) > 0 {
		s := waiting[0]
		waiting = slices.Delete(waiting, 0, 1)
		use(s.rest[0])
		s.rest = s.rest[1:]
		if err := enter(s); err != nil {
			return Summary{}, err
		}
	}
	summary := Summary{FirstSkipped: []Skip{}}
	for _, s := range streams {
		summary.add(s.summary)
	}
	return summary, nil
}
