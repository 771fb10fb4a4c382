package track

// This file chooses which events are recorded, so that a busy server records few of them.

import (
	"math/bits"
	"sync/atomic"
)

const (
	// A Sampler's period is 2³⁰ ns, which is about a second. A SteadySampler's is 64 times as long.
	periodBits, steadyPeriodBits = 30, 36
	// picksBeforeDoubling is how many events of a period are picked at its first weight.
	picksBeforeDoubling = 1024
	// picksPerWeight is how many more are picked each time before the weight doubles again.
	picksPerWeight = 256
	// steadyPicks is the most that a SteadySampler aims to pick in a period, once it samples.
	steadyPicks = 512
)

// odds is what both samplers are made of. One in every mask+1 events is picked, and counts mask+1 times.
// Concurrent calls may pick a few events at the weight before or after a change, which an estimate can bear.
type odds struct {
	period atomic.Int64
	mask   atomic.Uint64 // a power of two, less one
	picked atomic.Uint64 // in this period
}

func (o *odds) startPeriod(period int64, mask uint64) {
	o.period.Store(period)
	o.mask.Store(mask)
	o.picked.Store(0)
}

func (o *odds) pick() (weight int64) {
	mask := o.mask.Load()
	picked := o.picked.Add(1)
	if picked >= picksBeforeDoubling && picked%picksPerWeight == 0 {
		o.mask.CompareAndSwap(mask, 2*mask+1)
	}
	return int64(mask) + 1
}

// Sampler picks from a stream of events. In each second it picks all of the first 1,024, then 256 at
// odds of one in two, then as many at one in four, and so on. The weights of the picked events add up
// to an estimate of their number. Skipping an event writes nothing, so cores do not contend.
//
// Skips and Pick are separate so that Skips is inlined. Their times may come from any clock.
type Sampler struct{ odds }

// Skips reports whether to ignore an event. If it returns false, call Pick. The dice must be random.
func (s *Sampler) Skips(at int64, dice uint64) bool {
	return dice&s.mask.Load() != 0 && s.period.Load() == at>>periodBits
}

// Pick returns how many events this one stands for.
func (s *Sampler) Pick(at int64) (weight int64) {
	if period := at >> periodBits; period != s.period.Load() {
		s.startPeriod(period, 0)
	}
	return s.pick()
}

// SteadySampler is a [Sampler] for events that cost more to record. Its period is about a minute, and each
// period starts at the odds that suit the traffic of the one before. So it picks every event up to about 15 a
// second, and 250 to 500 a minute from any steady stream beyond that.
type SteadySampler struct {
	odds
	events atomic.Int64 // the sum of this period's weights
}

// Skips is like [Sampler.Skips].
func (s *SteadySampler) Skips(at int64, dice uint64) bool {
	return dice&s.mask.Load() != 0 && s.period.Load() == at>>steadyPeriodBits
}

// Pick is like [Sampler.Pick].
func (s *SteadySampler) Pick(at int64) (weight int64) {
	period, previous := at>>steadyPeriodBits, s.period.Load()
	if period == previous {
		weight = s.pick()
		s.events.Add(weight)
		return weight
	}
	events, mask := s.events.Swap(1), uint64(0)
	if period == previous+1 && events >= picksBeforeDoubling {
		mask = 1<<bits.Len64(uint64(events)/steadyPicks) - 1
	}
	s.startPeriod(period, mask)
	return 1 // The first event of a period is never skipped.
}

// Samplers are the samplers of one limit. Each kind of event has its own, so a flood of one kind hides no other.
type Samplers struct {
	RefusedRequests, BannedRequests, NewBans Sampler

	cursor atomic.Pointer[cursor] // of the limit that last started a minute
}
