package policy

// This file reads and writes rates, counts and lengths of time.

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day      = 24 * time.Hour
	maxSpan  = 366 * day
	maxCount = 1_000_000_000_000

	// calendarMonth stands in for the length that a month does not have.
	calendarMonth time.Duration = -1
)

// rate is a quota for each window.
type rate struct {
	quota  int64
	window time.Duration
}

// units are the longest first, each with its own name first.
var units = []struct {
	length time.Duration
	names  []string
}{
	{calendarMonth, []string{"month", "mo", "mon"}},
	{7 * day, []string{"week", "w", "wk"}},
	{day, []string{"day", "d"}},
	{time.Hour, []string{"hour", "h", "hr"}},
	{time.Minute, []string{"minute", "m", "min"}},
	{time.Second, []string{"second", "s", "sec"}},
	{time.Millisecond, []string{"millisecond", "ms", "msec"}},
}

var (
	ratePattern = regexp.MustCompile(
		`(?i)^(.*?) ?(?:requests?|reqs?|r|calls?)?(?: ?/ ?| (?:per|an?|every) )(.+)$`)
	countPattern     = regexp.MustCompile(`^(\d+(?:_\d+)*)(?:\.0|([kK]))?$`)
	separatedPattern = regexp.MustCompile(`\d[,.' ]\d`)
	spanPattern      = regexp.MustCompile(`^ ?(\d*) ?([a-zA-Z]+)`)

	errSeparator = errors.New("a separator could mark thousands or decimals, so write 1000 or 1_000, " +
		"and for a fraction choose another unit")
	errUnit = errors.New("the units are ms, second, minute, hour, day, week and month")
	errSpan = errors.New("a time must be more than 0 and at most 366 days")
)

// squeeze leaves one plain space between words.
func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

func parseRate(text string) (rate, error) {
	parts := ratePattern.FindStringSubmatch(squeeze(text))
	if parts == nil {
		return rate{}, errors.New("it needs a count, then / or per, then a time")
	}
	quota, err := parseCount(parts[1])
	if err != nil {
		return rate{}, err
	}
	window, err := parseWindow(parts[2])
	return rate{quota, window}, err
}

func parseCount(text string) (int64, error) {
	parts := countPattern.FindStringSubmatch(squeeze(text))
	switch {
	case parts == nil && separatedPattern.MatchString(squeeze(text)):
		return 0, errSeparator
	case parts == nil:
		return 0, errors.New("a count is written in digits, without a sign")
	}
	digits := strings.ReplaceAll(parts[1], "_", "")
	if parts[2] != "" {
		digits += "000"
	}
	count, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || count > maxCount {
		return 0, errors.New("a count is at most 10^12")
	}
	return count, nil
}

// parseWindow reads "minute", "15m", "2 hours" or "1h30m". It returns calendarMonth for one month.
func parseWindow(text string) (total time.Duration, err error) {
	if separatedPattern.MatchString(text) {
		return 0, errSeparator
	}
	for rest, previous := text, maxSpan; rest != ""; {
		parts := spanPattern.FindStringSubmatch(rest)
		if parts == nil || parts[1] == "" && parts[0] != text {
			return 0, errUnit
		}
		unit, err := parseUnit(parts[2])
		if err != nil {
			return 0, err
		}
		n, err := strconv.ParseInt(cmp.Or(parts[1], "1"), 10, 64)
		switch {
		case unit == calendarMonth && n == 1 && parts[0] == text:
			return calendarMonth, nil
		case unit == calendarMonth:
			return 0, errMonths
		case unit >= previous:
			return 0, errors.New("the longer unit comes first, as in 1h30m")
		case err != nil || n > int64((maxSpan-total)/unit):
			return 0, errSpan
		}
		total, previous, rest = total+time.Duration(n)*unit, unit, rest[len(parts[0]):]
	}
	if total == 0 {
		return 0, errSpan
	}
	return total, nil
}

var errMonths = errors.New("months differ in length, so write days, as in 30d")

func parseUnit(text string) (time.Duration, error) {
	if text == "M" {
		return 0, errors.New("a capital M could be a minute or a month, so write the word")
	}
	text = strings.ToLower(text)
	for _, unit := range units {
		for _, name := range unit.names {
			if text == name || len(name) > 1 && text == name+"s" {
				return unit.length, nil
			}
		}
	}
	return 0, errUnit
}

func parseDuration(text string) (time.Duration, error) {
	d, err := parseWindow(squeeze(text))
	if d == calendarMonth {
		return 0, errMonths
	}
	return d, err
}

// String returns r as parseRate reads it: "5 per 15 minutes".
func (r rate) String() string {
	return fmt.Sprintf("%d per %s", r.quota, strings.TrimPrefix(spell(r.window), "1 "))
}

// spell writes d in the longest unit that divides it: "1 hour", "90 seconds".
func spell(d time.Duration) string {
	for _, unit := range units {
		if d == unit.length {
			return "1 " + unit.names[0]
		}
		if unit.length > 0 && d%unit.length == 0 {
			return fmt.Sprintf("%d %ss", d/unit.length, unit.names[0])
		}
	}
	return d.String()
}
