package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file holds the constructors of the fixed window and the calendar window.

// NewFixedWindow returns a limiter that admits quota units in each window, and resets when the window
// ends. Windows are aligned to the Unix epoch. Twice the quota can pass around a reset.
func NewFixedWindow(quota int64, window time.Duration, opts ...Option) (Limiter, error) {
	return newLimiter(algo.Limit{Kind: algo.FixedWindow, Quota: quota, Window: int64(window)}, opts)
}

// Period is the length of a calendar window: [Day] or [Month].
type Period string

// The periods of [NewCalendarWindow].
const (
	Day   Period = "day"
	Month Period = "month"
)

// NewCalendarWindow returns a limiter that admits quota units in each calendar day or month. Periods start
// at midnight in zone, unless [WithAnchor] moves them, and follow daylight saving time and leap years.
// Each period starts with the whole quota, even if the last one went over it.
//
// A store tells zones apart by their names. So servers that share a store should not use [time.Local],
// which can be a different zone on each.
func NewCalendarWindow(quota int64, period Period, zone *time.Location, opts ...Option) (Limiter, error) {
	if period != Day && period != Month {
		return nil, errorf("period %q is neither %q nor %q", period, Day, Month)
	}
	if zone == nil {
		return nil, errorf("the time zone is nil")
	}
	_, offset := time.Now().In(zone).Zone()
	if max(offset, -offset) > int(algo.MaxZoneOffset.Seconds()) {
		return nil, errorf("the time zone %q is %d seconds from UTC, which is more than 18 hours", zone, offset)
	}
	window := 24 * time.Hour // This is the nominal length. The calendar decides when each period ends.
	if period == Month {
		window *= 31
	}
	calendar := &algo.Calendar{Monthly: period == Month, Zone: zone}
	return newLimiter(algo.Limit{Kind: algo.FixedWindow, Quota: quota, Window: int64(window), Calendar: calendar}, opts)
}
