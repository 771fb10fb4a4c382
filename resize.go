package ratelimit

import (
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file gives a limiter another quota, with a single allocation.

// Resize returns a limiter that shares l's counters but has another quota. It is cheap enough to call for
// each request, and stores nothing. Use it to give each customer a different quota.
//
// The options are [WithBurst] and [WithAnchor]. Without them, a burst or an anchor that l was given stays
// the same, even if the burst is above the new quota. So do the name, the ban and the queue.
//
// It returns an error for a Limiter of your own, and for one from [FromRate]. If you wrap a limiter,
// resize it first and wrap the result.
func Resize(l Limiter, quota int64, opts ...Option) (Limiter, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	base := describe(l)
	if base.Count == nil || base.Size.Kind == 0 {
		return nil, errorf("only this package's algorithms can be resized, and a %T is not one: resize a limiter before you wrap it", l)
	}
	// The options are read directly. Calling them through the interface would move them and s to the heap.
	var s sizing
	for _, opt := range opts {
		var err error
		switch o := opt.(type) {
		case burstOption:
			err = o.setIn(&s)
		case anchorOption:
			o.setIn(&s)
		default:
			err = errorf("WithBurst and WithAnchor are the only options of Resize")
		}
		if err != nil {
			return nil, err
		}
	}
	if s.burst != 0 {
		base.ChosenBurst = s.burst
	} else if base.ChosenBurst != 0 { // No limit may take longer than MaxRecovery to refill.
		s.burst = min(base.ChosenBurst, wide.MulDiv(max(quota, 0), int64(algo.MaxRecovery), base.Size.Window))
	}
	size, anchor, err := s.apply(*base.Size, quota)
	if err != nil {
		return nil, err
	}
	if anchor == size.Anchor() {
		return new(resized).of(base, size), nil
	}
	// Another anchor needs another calendar, which shares the limiter's allocation.
	both := new(struct {
		resized
		calendar algo.Calendar
	})
	both.calendar.Monthly, both.calendar.Zone, both.calendar.Anchor = size.Calendar.Monthly, size.Calendar.Zone, anchor
	both.calendar.Prime(store.Now(base.Count.Clock))
	size.Calendar = &both.calendar
	return both.of(base, size), nil
}

// resized holds a limiter and its size, so that they share one allocation.
type resized struct {
	limiter
	size algo.Limit
}

// of makes r a copy of base with the given size, and returns its limiter.
func (r *resized) of(base engine.Limiter, size algo.Limit) *limiter {
	r.size, r.engine = size, base
	r.engine.Size, r.burst = &r.size, size.Burst
	if counter := r.directCounter(); counter != nil {
		r.direct, r.isDirect = counter.At(&r.size), true
	}
	return &r.limiter
}
