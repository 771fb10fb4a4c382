package algo

import (
	"sort"
	"sync/atomic"
	"time"
)

const secondsPerDay = 24 * 60 * 60

// Calendar numbers the days or months of a time zone.
type Calendar struct {
	Monthly bool
	Zone    *time.Location

	current atomic.Pointer[period] // the period last asked about
}

type period struct{ index, start, end int64 }

// Index returns the number of the period that holds t.
func (c *Calendar) Index(t int64) int64 {
	if p := c.current.Load(); p != nil && p.start <= t && t < p.end {
		return p.index
	}
	index := c.indexOf(time.Unix(0, t))
	c.current.Store(&period{index, c.Start(index), c.Start(index + 1)})
	return index
}

// Start returns the first instant of a period.
func (c *Calendar) Start(index int64) int64 {
	if p := c.current.Load(); p != nil {
		switch index {
		case p.index:
			return p.start
		case p.index + 1:
			return p.end
		}
	}
	inUTC := index * secondsPerDay
	if c.Monthly {
		inUTC = time.Date(0, time.Month(index+1), 1, 0, 0, 0, 0, time.UTC).Unix()
	}
	// Where daylight saving skips or repeats midnight, time.Date may pick either side of it.
	earliest := inUTC - secondsPerDay
	offset := sort.Search(2*secondsPerDay, func(i int) bool {
		return c.indexOf(time.Unix(earliest+int64(i), 0)) >= index
	})
	return (earliest + int64(offset)) * int64(time.Second)
}

func (c *Calendar) indexOf(t time.Time) int64 {
	year, month, day := t.In(c.Zone).Date()
	if c.Monthly {
		return int64(year)*12 + int64(month) - 1
	}
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay
}
