package track

// This file chooses which events are recorded, so that a busy server records few of them.

import "sync/atomic"

const (
	// periodBits makes a period 2³⁰ ns, which is about a second.
	periodBits = 30
	// exactEvents is how many events of a period are all picked.
	exactEvents = 1024
	// samplesPerWeight is how many more are picked each time before the weight doubles.
	samplesPerWeight = 256
)

// Sampler picks from a stream of events. In each period it picks all of the first 1,024, then 256 at
// odds of one in two, then as many at one in four, and so on. The weights of the picked events add up
// to an estimate of their number. Skipping an event writes nothing, so cores do not contend.
//
// Skips and Pick are apart so that the first is inlined. The times that they get may come from any clock.
type Sampler struct {
	period atomic.Int64
	mask   atomic.Uint64 // the weight, less one
	picked atomic.Uint64 // in this period
}

// Skips reports whether to pass an event over. If not, call Pick. The dice must be random.
func (s *Sampler) Skips(at int64, dice uint64) bool {
	return dice&s.mask.Load() != 0 && s.period.Load() == at>>periodBits
}

// Pick returns how many events this one stands for.
func (s *Sampler) Pick(at int64) (weight int64) {
	if s.period.Swap(at>>periodBits) != at>>periodBits {
		s.mask.Store(0)
		s.picked.Store(0)
	}
	mask := s.mask.Load()
	picked := s.picked.Add(1)
	if picked >= exactEvents && picked%samplesPerWeight == 0 {
		s.mask.CompareAndSwap(mask, 2*mask+1)
	}
	return int64(mask) + 1
}

// Samplers are those of one limit. Each kind of event has its own, so a flood of one hides no other.
type Samplers struct {
	Outcomes        [outcomes]Sampler
	RefusedRequests Sampler
	NewBans         Sampler
}
