package accesslog

// This file reads several logs at once, and merges them by time.

import (
	"slices"
	"sort"
	"time"
)

// batchSize is how many entries go from one goroutine to another at a time.
const batchSize = 512

// stream is the sorted entries of one log. Its goroutine reads two entries, and then pauses until the merge
// gets near their time. So a month of rotated logs takes little more memory than one.
type stream struct {
	// earliest receives a lower bound on the entries' times. It is closed if the log ends before the pause.
	earliest chan int64
	resume   chan struct{} // closed to end the pause
	batches  chan []*Entry

	// Only the merge's goroutine uses these.
	isPaused bool
	next     int64    // the time of the next entry, or during the pause the earliest
	rest     []*Entry // of the current batch

	// These may be read once batches is closed.
	summary Summary
	err     error
}

func (s *stream) fill(source Source, format *Format, bound time.Duration, stop <-chan struct{}) {
	defer close(s.earliest)
	defer close(s.batches)
	sorted, added := sorter{bound: bound}, 0
	var batch []*Entry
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
		isLate := sorted.add(e)
		if isLate {
			s.summary.Late++
		}
		added++
		if added == 2 {
			isResumed := s.pause(sorted.earliest(), stop)
			if !isResumed {
				return false
			}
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

// pause reports false if the merge has stopped instead of asking for more.
func (s *stream) pause(earliest int64, stop <-chan struct{}) bool {
	s.earliest <- earliest
	select {
	case <-s.resume:
		return true
	case <-stop:
		return false
	}
}

// advance waits until the stream has an entry. It reports false if it has ended.
func (s *stream) advance() bool {
	if len(s.rest) == 0 {
		s.rest = <-s.batches
	}
	if len(s.rest) == 0 {
		s.rest = nil
		return false
	}
	s.next = s.rest[0].At
	return true
}

// merge is the streams that have not ended, by their next time.
type merge []*stream

// enter adds s, or returns its error if it has ended.
func (m *merge) enter(s *stream) error {
	hasMore := s.isPaused || s.advance()
	if !hasMore {
		return s.err
	}
	i := sort.Search(len(*m), func(i int) bool { return (*m)[i].next > s.next })
	*m = slices.Insert(*m, i, s)
	return nil
}

// Read calls use with the entries of all sources, on the caller's goroutine and in order of arrival. Lines
// that are out of order by up to bound are sorted. It stops at the first error, such as a source that has
// lines but no readable one. An empty source is an error only if all are empty.
func Read(sources []Source, format Format, bound time.Duration, use func(*Entry)) (Summary, error) {
	stop := make(chan struct{})
	defer close(stop)
	streams := make([]*stream, len(sources))
	var m merge
	for i, source := range sources {
		s := &stream{earliest: make(chan int64, 1), resume: make(chan struct{}), batches: make(chan []*Entry, 2)}
		go s.fill(source, &format, bound, stop)
		streams[i] = s
		s.next, s.isPaused = <-s.earliest
		if err := m.enter(s); err != nil {
			return Summary{}, err
		}
	}
	if len(m) == 0 {
		return Summary{}, allEmpty(sources)
	}
	for len(m) > 0 {
		s := m[0]
		m = slices.Delete(m, 0, 1)
		if s.isPaused {
			s.isPaused = false
			close(s.resume)
		} else {
			use(s.rest[0])
			s.rest = s.rest[1:]
		}
		if err := m.enter(s); err != nil {
			return Summary{}, err
		}
	}
	summary := Summary{FirstSkipped: []Skip{}}
	for _, s := range streams {
		summary.add(s.summary)
	}
	return summary, nil
}
