package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// NewFixedWindow returns a limiter that admits quota units in each window. Windows are aligned to
// the Unix epoch. Twice the quota can pass around a boundary.
func NewFixedWindow(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.FixedWindow, Quota: quota, Window: int64(window)}, opts)
}

// Period is a unit of the calendar.
type Period string

// The periods of [NewCalendarWindow].
const (
	Day   Period = "day"
	Month Period = "month"
)

// NewCalendarWindow returns a fixed window that starts anew with each day or month in zone,
// however long daylight saving and leap years make it. Each period starts with the whole quota,
// whatever was used beyond it in the last. [WithAnchor] moves the start. The period and the zone's name take the
// window's place in a store, so servers that share one should not use [time.Local].
func NewCalendarWindow(quota int64, period Period, zone *time.Location, opts ...Option) (Limiter, error) {
	if period != Day && period != Month {
		return nil, errorf("period %q is neither %q nor %q", period, Day, Month)
	}
	if zone == nil {
		return nil, errorf("the time zone is nil")
	}
	if _, offset := time.Now().In(zone).Zone(); max(offset, -offset) > int(algo.MaxZoneOffset.Seconds()) {
		return nil, errorf("the time zone %q is %d seconds from UTC, which is more than 18 hours", zone, offset)
	}
	window := 24 * time.Hour
	if period == Month {
		window *= 31
	}
	calendar := &algo.Calendar{Monthly: period == Month, Zone: zone}
	return newLimiter(algo.Limit{Kind: algo.FixedWindow, Quota: quota, Window: int64(window), Calendar: calendar}, opts)
}
