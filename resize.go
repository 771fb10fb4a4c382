package ratelimit

import (
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file gives a limiter another size.

// Resize returns l with another quota, on the same counts. It is cheap enough to call for each
// request, and nothing is kept for it afterwards. The options are [WithBurst] and [WithAnchor].
// Without them the burst is the default for the new quota, and the anchor stays. So do the name,
// the ban and the queue.
//
// It returns an error for a Limiter of your own, and for one from [FromRate]. To have a wrapper,
// resize the limiter inside it.
func Resize(l Limiter, quota int64, opts ...Option) (Limiter, error) {
	if l == nil {
		return nil, errNilLimiter
	}
	base := describe(l)
	if base.Count == nil || base.Size.Kind == 0 {
		return nil, errorf("only this package's algorithms can be resized, and a %T is none or wraps one", l)
	}
	// A call of an option's method would put it, and the settings, on the heap.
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
	size, anchor, err := s.apply(*base.Size, quota)
	if err != nil {
		return nil, err
	}
	if anchor == size.Anchor() {
		return new(resized).of(base, size), nil
	}
	both := new(struct {
		resized
		calendar algo.Calendar
	})
	both.calendar.Monthly, both.calendar.Zone, both.calendar.Anchor = size.Calendar.Monthly, size.Calendar.Zone, anchor
	both.calendar.Prime(store.Now(base.Count.Clock))
	size.Calendar = &both.calendar
	return both.of(base, size), nil
}

// resized has a limiter and its size in one allocation.
type resized struct {
	limiter
	size algo.Limit
}

func (r *resized) of(base engine.Limiter, size algo.Limit) *limiter {
	r.size, r.engine = size, base
	r.engine.Size, r.burst = &r.size, size.Burst
	if counter := r.directCounter(); counter != nil {
		r.direct, r.isDirect = counter.At(&r.size), true
	}
	return &r.limiter
}
