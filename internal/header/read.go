package header

import (
	"net/http"
	"time"
)

// This file reads what a response says about the caller's limit.

// Report is what a response says. Its numbers are never negative, and stop at their type's maximum.
type Report struct {
	Known      bool
	Remaining  int64
	ResetAfter time.Duration
	RetryAfter time.Duration
	Refused    bool
}

// Read reports on resp. Absolute times count from its Date, or without one from now.
func Read(resp *http.Response, now time.Time) Report {
	r := reader{header: resp.Header, now: now}
	r.readFamilies()
	r.readStructured()
	report := r.tightest
	if report.Known && r.isCached() {
		report = Report{}
	}
	empty := report.Known && report.Remaining == 0
	if resp.StatusCode < http.StatusBadRequest && !empty {
		return report // a Retry-After here, as on a 202, is not about the limit
	}
	retryAfter, named := r.retryAfter()
	switch resp.StatusCode {
	case http.StatusTooManyRequests:
		report.Refused = true
	case http.StatusServiceUnavailable:
		report.Refused = named
	case http.StatusForbidden:
		report.Refused = empty
	}
	switch {
	case named:
		report.RetryAfter = retryAfter
	case empty:
		report.RetryAfter = report.ResetAfter
	case report.Refused && !report.Known:
		report.RetryAfter = r.loneReset()
	}
	return report
}

type reader struct {
	header   http.Header
	now      time.Time
	tightest Report
}

// isCached reports whether the response comes from a cache, so that its counts are someone else's.
func (r *reader) isCached() bool {
	age, _ := parseNumber(first(r.header["Age"]))
	return age.whole > 0
}

// unit is what a limit counts.
type unit uint8

const (
	requests unit = iota
	// volume is tokens or bytes. It tells how many requests are left only when there are none.
	volume
	// concurrency comes back when a request ends, and not at a reset.
	concurrency
)

// matters reports whether a limit can be the tightest, and so whether its reset is worth parsing.
func (r *reader) matters(counts unit, remaining int64) bool {
	return (counts != volume || remaining == 0) && (!r.tightest.Known || remaining <= r.tightest.Remaining)
}

// consider keeps the limit with the least remaining, and among those the one that resets last.
func (r *reader) consider(counts unit, remaining int64, reset time.Duration) {
	if counts == concurrency {
		reset = 0
	}
	t := &r.tightest
	if r.matters(counts, remaining) && (!t.Known || remaining < t.Remaining || reset > t.ResetAfter) {
		t.Known, t.Remaining, t.ResetAfter = true, remaining, reset
	}
}

func first(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return lines[0]
}
