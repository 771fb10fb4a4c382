package algo

import (
	"sort"
	"sync/atomic"
	"time"
)

// This file numbers the periods of a calendar, and finds where they start.

const secondsPerDay = 24 * 60 * 60

// MaxZoneOffset is further from UTC than any zone has ever been.
const MaxZoneOffset = 18 * time.Hour

// Calendar numbers the days or months of a time zone. A period has the number of the day or the month
// in which it starts.
type Calendar struct {
	Monthly bool
	Anchor  Anchor
	Zone    *time.Location

	current atomic.Pointer[period] // the period last asked about
	primed  period
}

// Anchor says where in a day or month a period starts: the seconds on the wall clock since midnight,
// and a day's worth for each day of the month before that. It is part of the identity of a key's state.
type Anchor int32

type period struct{ index, start, end int64 }

// AnchorAt returns the anchor of the periods that have one start at t.
func (c *Calendar) AnchorAt(t time.Time) Anchor {
	t = t.In(c.Zone)
	hour, minute, second := t.Clock()
	seconds := (hour*60+minute)*60 + second
	if c.Monthly {
		seconds += (t.Day() - 1) * secondsPerDay
	}
	return Anchor(seconds)
}

// Anchor returns that of the limit's calendar, or 0.
func (l *Limit) Anchor() Anchor {
	if l.Calendar == nil {
		return 0
	}
	return l.Calendar.Anchor
}

// Prime readies a calendar that is not in use yet for questions about now, which then allocate nothing.
func (c *Calendar) Prime(now int64) {
	c.primed = c.find(now)
	c.current.Store(&c.primed)
}

// periodOf returns the period that holds t.
func (c *Calendar) periodOf(t int64) *period {
	p := c.current.Load()
	if p == nil || t < p.start || t >= p.end {
		p = new(c.find(t))
		c.current.Store(p)
	}
	return p
}

// Index returns the number of the period that holds t.
func (c *Calendar) Index(t int64) int64 { return c.periodOf(t).index }

func (c *Calendar) find(t int64) period {
	seconds := floorDiv(t, int64(time.Second))
	index := floorDiv(seconds, secondsPerDay)
	if c.Monthly {
		year, month, _ := time.Unix(seconds, 0).UTC().Date()
		index = int64(year)*12 + int64(month) - 1
	}
	// The date in UTC is off by at most two periods.
	p := period{index: index, start: c.Start(index)}
	if t >= p.start {
		p.end = c.Start(index + 1)
	}
	for t < p.start {
		p = period{p.index - 1, c.Start(p.index - 1), p.start}
	}
	for t >= p.end {
		p = period{p.index + 1, p.end, c.Start(p.index + 2)}
	}
	return p
}

// Start returns the first instant of a period. A month that lacks the anchor's day uses its last.
func (c *Calendar) Start(index int64) int64 {
	day := index
	if c.Monthly {
		first := func(index int64) int64 {
			return time.Date(0, time.Month(index+1), 1, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay
		}
		const daysInEveryMonth = 28
		day = first(index) + int64(c.Anchor/secondsPerDay)
		if c.Anchor >= daysInEveryMonth*secondsPerDay {
			day = min(day, first(index+1)-1)
		}
	}
	return c.firstShowing(day*secondsPerDay+int64(c.Anchor%secondsPerDay)) * int64(time.Second)
}

// firstShowing returns the first Unix second at which the zone's clocks show wall or later. Where
// daylight saving skips or repeats that time, time.Date may pick either side of it.
func (c *Calendar) firstShowing(wall int64) int64 {
	offsetAt := func(t int64) int64 {
		_, offset := time.Unix(t, 0).In(c.Zone).Zone()
		return int64(offset)
	}
	const reach = int64(MaxZoneOffset / time.Second)
	before, after := offsetAt(wall-reach), offsetAt(wall+reach)
	if before == after || offsetAt(wall-before) == before {
		return wall - before
	}
	return wall - reach + int64(sort.Search(int(2*reach), func(i int) bool {
		t := wall - reach + int64(i)
		return t+offsetAt(t) >= wall
	}))
}
