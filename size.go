package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file works out a limit's size from its quota and the options that [Resize] also takes.

// sizing is what those options have set.
type sizing struct {
	burst     int64 // 0 for the default
	anchor    int64 // in Unix seconds
	hasAnchor bool
}

// WithBurst sets how much a token bucket holds, or how much a leaky bucket queues.
func WithBurst(burst int64) Option { return burstOption(burst) }

type burstOption int64

func (o burstOption) configure(s *settings) error { return o.setIn(&s.sizing) }

func (o burstOption) setIn(s *sizing) error {
	if o < 1 || o > algo.MaxQuota {
		return errorf("burst %d is not between 1 and 10^12", int64(o))
	}
	s.burst = int64(o)
	return nil
}

// WithAnchor starts a calendar window's periods at the anchor's day of the month and time of day,
// to the second, in the window's zone. A month without that day uses its last. A key has a count of
// its own for each such day and time, so a customer whose anchor changes starts with a whole quota.
// The zero time changes nothing.
func WithAnchor(anchor time.Time) Option { return anchorOption{anchor.Unix(), !anchor.IsZero()} }

type anchorOption struct {
	unix  int64
	isSet bool
}

func (o anchorOption) configure(s *settings) error {
	o.setIn(&s.sizing)
	return nil
}

func (o anchorOption) setIn(s *sizing) { s.anchor, s.hasAnchor = o.unix, o.isSet }

// apply returns l with the quota and the burst, and the anchor that its calendar is to have.
func (s *sizing) apply(l algo.Limit, quota int64) (_ algo.Limit, anchor algo.Anchor, err error) {
	if quota < 0 || quota > algo.MaxQuota {
		return l, 0, errorf("quota %d is not between 0 and 10^12", quota)
	}
	l.Quota, anchor = quota, l.Anchor()
	if s.hasAnchor && l.Calendar == nil {
		return l, 0, errorf("an anchor was given, but only a calendar window has one")
	} else if s.hasAnchor {
		anchor = l.Calendar.AnchorAt(time.Unix(s.anchor, 0))
	}
	l.Burst, err = burstOf(l, s.burst)
	return l.Derive(), anchor, err
}

// burstOf returns the most that l lets a key spend at once. The user chose burst, unless it is 0.
func burstOf(l algo.Limit, burst int64) (int64, error) {
	switch {
	case burst != 0 && !l.Kind.IsBucket():
		return 0, errorf("burst %d was given, but only the token and leaky buckets have a burst", burst)
	case l.Quota == 0:
		return 0, nil
	case burst == 0 && l.Kind == algo.LeakyBucket:
		return min(max(wide.MulDiv(l.Quota, int64(10*time.Second), l.Window), 1), l.Quota), nil
	case burst == 0:
		return l.Quota, nil
	case wide.MulDivUp(burst, l.Window, l.Quota) > int64(algo.MaxRecovery):
		return 0, errorf("burst %d at %d per %v takes over 100 years to refill", burst, l.Quota, time.Duration(l.Window))
	}
	return burst, nil
}
