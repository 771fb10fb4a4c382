package accesslog

// This file reads times and durations, and works out when a request arrived.

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	commonLayout = "02/Jan/2006:15:04:05 -0700"

	// Only times between these Unix seconds are accepted, so that the size of a number tells its unit.
	firstSecond, lastSecond = 100_000_000, 7_258_118_400
	maxDuration             = 366 * 24 * time.Hour
)

// layouts all allow a fraction after the seconds. Those without a zone are in UTC.
var layouts = []string{
	time.RFC3339, commonLayout, "2006-01-02T15:04:05Z0700", "2006/01/02 15:04:05",
	"2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05", time.DateTime,
}

// moment is a time in a log.
type moment struct {
	at            int64 // Unix nanoseconds
	isWholeSecond bool
}

// timeReader remembers the last time that it read, since many lines in a row have the same.
type timeReader struct {
	text string
	last moment
	// hasFractions is set once any time has had one. Many formats leave out a fraction of zero.
	hasFractions bool
}

func (r *timeReader) read(text string) (moment, error) {
	if text == r.text && text != "" {
		return r.last, nil
	}
	m, err := parseTime(text)
	if err != nil {
		return m, err
	}
	r.hasFractions = r.hasFractions || !m.isWholeSecond
	m.isWholeSecond = !r.hasFractions
	r.text, r.last = text, m
	return m, nil
}

func parseTime(text string) (moment, error) {
	hasFraction := strings.ContainsAny(text, ".,")
	if !strings.Contains(text, ":") {
		return parseUnixTime(text, hasFraction)
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil && t.Unix() >= firstSecond && t.Unix() < lastSecond {
			return moment{t.UnixNano(), !hasFraction}, nil
		}
	}
	return moment{}, errTime
}

// parseUnixTime reads seconds, milliseconds, microseconds or nanoseconds. It rounds to a microsecond.
func parseUnixTime(text string, hasFraction bool) (moment, error) {
	number, err := strconv.ParseFloat(text, 64)
	for perSecond := 1.0; err == nil && perSecond <= 1e9; perSecond *= 1000 {
		if seconds := number / perSecond; seconds >= firstSecond && seconds < lastSecond {
			return moment{int64(math.Round(seconds*1e6)) * 1000, perSecond == 1 && !hasFraction}, nil
		}
	}
	return moment{}, errTime
}

// setDuration takes a duration such as "1.5ms", or a number of units. If the unit is 0, only a number
// with a decimal point can be read, as seconds.
func (e *Entry) setDuration(text string, unit time.Duration) error {
	if given(text) == "" {
		return nil
	}
	length, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		d, err := time.ParseDuration(text)
		if err != nil {
			return errDuration
		}
		length = float64(d)
	case unit != 0:
		length *= float64(unit)
	case length == 0 || strings.Contains(text, "."):
		length *= float64(time.Second)
	default:
		return errUnit
	}
	if !(length >= 0 && length <= float64(maxDuration)) { // It may be NaN.
		return errDuration
	}
	e.Duration, e.HasDuration = time.Duration(math.Round(length)), true
	return nil
}

// setTime sets the arrival, once the duration is known.
func (e *Entry) setTime(logged moment, stamp Stamp) {
	e.At, e.IsWholeSecond = logged.at, logged.isWholeSecond
	switch {
	case stamp == Start:
	case logged.isWholeSecond: // Taking off a fraction would move nearly every request into the second before.
		e.At -= int64(e.Duration.Truncate(time.Second))
	default:
		e.At -= int64(e.Duration)
	}
}
