package header

// This file reads what a response says about the caller's limit.

import (
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/lazyregexp"
)

// Report is what a response says. Its numbers are never negative, and stop at their type's maximum.
type Report struct {
	Known      bool
	Remaining  int64
	ResetAfter time.Duration
	RetryAfter time.Duration
	Refused    bool
}

// Reading is a Report, and what else a client needs to pace itself.
type Reading struct {
	Report
	// Limit is the size of the tightest limit, or 0 if that is not stated.
	Limit int64
	// CountsRequests is set if the tightest limit is on requests, and not on tokens or concurrency.
	CountsRequests bool
	// ResetAt is set if the reset was given as a time, and not as a delay. It and Date, the time of
	// the response, are on the server's clock.
	ResetAt, Date time.Time
	// Resource names the quota that the counts belong to, if the host keeps several.
	Resource string
	// IsPerRoute is set if the resource is one of Discord's buckets. Each channel has its own copy of one.
	IsPerRoute bool
	// PausesAll is set for a refusal that holds for all of the caller's resources.
	PausesAll bool
}

// secondaryWait is what GitHub asks for after a refusal that leaves quota and names no time.
const secondaryWait = time.Minute

// Statuses that no standard defines.
const (
	statusEnhanceYourCalm = 420
	statusOverloaded      = 529
)

// Read reports on resp, as [Reading.Read] does.
func Read(resp *http.Response, now time.Time) Report {
	var reading Reading
	reading.Read(resp, now)
	return reading.Report
}

// Read fills in the zero Reading from resp. Absolute times count from its Date, or without one from now.
func (to *Reading) Read(resp *http.Response, now time.Time) {
	r := reader{header: resp.Header, now: now}
	r.readFamilies(families[:])
	r.readStructured()
	if r.tightest.isKnown && !r.isCached() {
		to.takeCounts(&r)
	}
	empty := to.Known && to.Remaining == 0
	if resp.StatusCode < http.StatusBadRequest && !empty {
		return // A Retry-After here, as on a 202, is not about the limit.
	}
	retryAfter, named := r.retryAfter()
	switch {
	case named && empty && isInMilliseconds(retryAfter, to.ResetAfter):
		to.RetryAfter = max(retryAfter/1000, to.ResetAfter)
	case named:
		to.RetryAfter = retryAfter
	case empty:
		to.RetryAfter = to.ResetAfter
	}
	if !isRefusal(resp.StatusCode, named, empty) {
		return
	}
	if !named && !to.Known {
		to.RetryAfter = r.loneReset()
	}
	to.Refuse(resp.Header)
}

func (to *Reading) takeCounts(r *reader) {
	t := &r.tightest
	to.Known, to.Remaining, to.ResetAfter = true, t.remaining, t.reset.after
	to.Limit, to.CountsRequests = t.size, t.counts == requests
	if t.family != nil {
		if size, isRate := r.sizeIn(t.family, t.position); !isRate { // A bucket may hold more or less than its rate.
			to.Limit = size
		}
	}
	if !t.reset.at.IsZero() {
		to.ResetAt, to.Date = t.reset.at, r.serverTime()
	}
	to.Resource = first(r.header["X-Ratelimit-Resource"])
	if to.Resource == "" {
		to.Resource = first(r.header["X-Ratelimit-Bucket"])
		to.IsPerRoute = to.Resource != ""
	}
}

// Refuse marks the reading of a response with these headers as that of a refusal.
func (to *Reading) Refuse(h http.Header) {
	isSecondary := to.Resource != "" && !to.IsPerRoute && to.Remaining > 0
	isGlobal := first(h["X-Ratelimit-Scope"]) == "global" || strings.EqualFold(first(h["X-Ratelimit-Global"]), "true")
	to.Refused, to.PausesAll = true, to.Resource == "" || isSecondary || isGlobal
	if to.RetryAfter == 0 && to.Remaining > 0 && (isSecondary || len(h["X-Github-Request-Id"]) > 0) {
		to.RetryAfter = secondaryWait
	}
}

// isRefusal reports whether a response turns the request away for now. Most statuses also have other
// causes, so they count only if the response names a wait, or shows an empty quota.
func isRefusal(status int, namesWait, isEmpty bool) bool {
	switch status {
	case http.StatusTooManyRequests, statusEnhanceYourCalm:
		return true
	case http.StatusForbidden:
		return namesWait || isEmpty
	case http.StatusServiceUnavailable, statusOverloaded, http.StatusRequestEntityTooLarge, http.StatusTeapot:
		return namesWait
	case http.StatusBadRequest:
		return namesWait && isEmpty
	}
	return false
}

// isInMilliseconds reports whether a Retry-After was meant as milliseconds. That shows when it is a
// thousand times the reset, give or take the rounding of the reset.
func isInMilliseconds(retryAfter, reset time.Duration) bool {
	return reset > 0 && retryAfter/500 > reset && (retryAfter/1000-reset).Abs() <= time.Second
}

// refusalPhrases are how GitHub and Google tell a rate limit from a lack of rights, which has the same status.
var refusalPhrases = lazyregexp.Pattern{Source: `(?i)secondary rate limit|abuse detection|rate ?limit ?exceeded`}

// TellsOfRefusal reports whether the start of a 403's body says that a rate limit is the cause.
func TellsOfRefusal(body []byte) bool { return refusalPhrases.Matches(string(body)) }

// reader finds the tightest limit in the headers of one response.
type reader struct {
	header   http.Header
	now      time.Time
	tightest count
}

// count is the state of one limit.
type count struct {
	isKnown   bool
	counts    unit
	remaining int64
	reset     moment
	size      int64
	// If family is set, the size has yet to be read from that position of its list.
	family   *family
	position int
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
	return (counts != volume || remaining == 0) && (!r.tightest.isKnown || remaining <= r.tightest.remaining)
}

// consider keeps the limit with the least remaining, and among those the one that resets last.
func (r *reader) consider(c count) {
	if c.counts == concurrency {
		c.reset = moment{}
	}
	t := &r.tightest
	if r.matters(c.counts, c.remaining) && (!t.isKnown || c.remaining < t.remaining || c.reset.after > t.reset.after) {
		*t = c
		t.isKnown = true
	}
}

func first(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return lines[0]
}
