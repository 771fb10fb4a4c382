package policy

// This file reads a point in time, as people and programs write it.

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"
)

var (
	// offsetPattern splits an offset from UTC off a time of day. Both patterns read upper case.
	offsetPattern = regexp.MustCompile(`^(.*:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:UTC|GMT)?([+-][\d:]+)$`)
	// momentPattern splits the rest into a date and a time of day.
	momentPattern = regexp.MustCompile(
		`^(.+?)(?:(?:T|,? | AT )(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?))? ?(?:Z|UTC|GMT)?$`)

	// No layout has both the day and the month as numbers before the year, since their order is unknown.
	dateLayouts   = []string{"2006-1-2", "2006/1/2", "2 January 2006", "2 Jan 2006", "January 2 2006", "Jan 2 2006"}
	clockLayouts  = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"}
	offsetLayouts = []string{"-07:00", "-0700", "-07"}

	errMoment = errors.New("write a real date with the year first or the month as a word, " +
		"then perhaps a time of day, and UTC or an offset such as +01:00")
)

func (v value) moment() time.Time {
	if v.present() {
		v.countAs(entriesOfMoment)
	}
	return parsed(v, "a time such as 2027-03-01 or 2027-03-01 18:00 +01:00", parseMoment)
}

// parseMoment takes a date alone for the start of that day, and a time without an offset for UTC, as YAML does.
func parseMoment(text string) (time.Time, error) {
	text, offsetText := strings.ToUpper(squeeze(text)), "+00:00"
	if parts := offsetPattern.FindStringSubmatch(text); parts != nil {
		text, offsetText = parts[1], parts[2]
	}
	parts := momentPattern.FindStringSubmatch(text)
	if parts == nil {
		return time.Time{}, errMoment
	}
	date, isDate := parseInAny(dateLayouts, strings.ReplaceAll(parts[1], ", ", " "))
	clock, isClock := parseInAny(clockLayouts, strings.ReplaceAll(cmp.Or(parts[2], "00:00:00"), " ", ""))
	zone, isOffset := parseInAny(offsetLayouts, offsetText)
	switch {
	case !isDate || !isClock || !isOffset:
		return time.Time{}, errMoment
	case date.Year() <= 1970: // Programs write the zero of their type for a time that is not set.
		return time.Time{}, errors.New("the year must be after 1970, and for no end leave the field out")
	}
	return time.Date(date.Year(), date.Month(), date.Day(),
		clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), zone.Location()).UTC(), nil
}

// parseInAny returns no error, because those of package time quote the text.
func parseInAny(layouts []string, text string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, text, time.UTC); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
