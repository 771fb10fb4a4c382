package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file computes a limit's size from its quota, WithBurst and WithAnchor. Constructors and Resize both use it.

// sizing is what WithBurst and WithAnchor have set.
type sizing struct {
	burst     int64 // 0 for the default
	anchor    int64 // in Unix seconds
	hasAnchor bool
}

// WithBurst sets how many tokens a token bucket holds, or how many units a leaky bucket queues.
// With the other algorithms it is an error.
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

// WithAnchor starts a calendar window's periods on a customer's own date, such as the day they signed up.
// It uses the anchor's day of the month and its time of day, to the second, in the window's zone.
// A month without that day uses its last day. The zero time is ignored.
//
// Each day and time has its own counters, so a customer whose anchor changes starts with a whole quota.
func WithAnchor(anchor time.Time) Option { return anchorOption{anchor.Unix(), !anchor.IsZero()} }

type anchorOption struct {
	unix  int64
	isSet bool
}

func (o anchorOption) configure(s *settings) error {
	o.setIn(&s.sizing)
	return nil
}

func (o anchorOption) setIn(s *sizing) {
	if o.isSet {
		s.anchor, s.hasAnchor = o.unix, true
	}
}

// apply returns l with its new quota and burst. It returns the anchor separately, because l's calendar
// may be shared with other limiters and must not be changed.
func (s *sizing) apply(l algo.Limit, quota int64) (_ algo.Limit, anchor algo.Anchor, err error) {
	if quota < 0 || quota > algo.MaxQuota {
		return l, 0, errorf("quota %d is not between 0 and 10^12", quota)
	}
	l.Quota, anchor = quota, l.Anchor()
	if s.hasAnchor {
		if l.Calendar == nil {
			return l, 0, errorf("an anchor was given, but only a calendar window has one")
		}
		anchor = l.Calendar.AnchorAt(time.Unix(s.anchor, 0))
	}
	l.Burst, err = burstOf(l, s.burst)
	return l.Derive(), anchor, err
}

// burstOf returns the most that l lets a key spend at once. The argument burst is the user's choice, or 0.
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
