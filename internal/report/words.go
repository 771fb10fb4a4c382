// Package report writes the result of a replay for people: as text for a terminal, or as a web page.
package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Printable escapes what a terminal would act on or hide, such as control codes, line breaks and marks
// that reverse the text.
func Printable(text string) string {
	var safe strings.Builder
	for text != "" {
		c, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(c) && c != utf8.RuneError {
			safe.WriteRune(c)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return safe.String()
}

// Count writes n, which is not negative, with commas between thousands.
func Count(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", Count(n/1000), n%1000)
}

// Share writes a part of a whole as a percentage. It never rounds some to none, or most to all.
func Share(part, whole int64) string {
	if part == 0 {
		return "0%"
	}
	switch percent := 100 * float64(part) / float64(whole); {
	case part == whole:
		return "100%"
	case percent < 0.01:
		return "<0.01%"
	case percent < 1:
		return fmt.Sprintf("%.2f%%", percent)
	default:
		return fmt.Sprintf("%.1f%%", min(percent, 99.9))
	}
}

// Seconds writes a wait with about three digits.
func Seconds(seconds float64) string {
	switch {
	case seconds < 0.001:
		return "<1 ms"
	case seconds < 0.9995:
		return fmt.Sprintf("%.0f ms", seconds*1000)
	}
	return fmt.Sprintf("%.1f s", seconds)
}

// Span writes a length of time in the longest unit that divides it, as a policy's rate takes it:
// "minute", "15 minutes".
func Span(d time.Duration) string {
	units := []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "day"}, {time.Hour, "hour"}, {time.Minute, "minute"}, {time.Second, "second"}}
	for _, unit := range units {
		if d == unit.length {
			return unit.name
		}
		if d%unit.length == 0 {
			return fmt.Sprintf("%d %ss", d/unit.length, unit.name)
		}
	}
	return d.String()
}

// Period writes the times of the first and the last request.
func Period(from, to time.Time) string {
	return from.Format(time.DateTime) + " to " + to.Format(time.DateTime) + " UTC"
}
