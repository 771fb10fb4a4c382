package main

import (
	"bytes"
	_ "embed"
	"html/template"
	"time"

	"github.com/ratelimit/ratelimit"
)

// This file draws the same traffic through the five algorithms, as an SVG picture.

// The traffic, and the limit that it meets.
const (
	quota, window             = 10, 10 * time.Second
	firstCall, gap, callCount = 7 * time.Second, 250 * time.Millisecond, 48
)

// The layout, in pixels.
const (
	axisFrom, axisTo          = 6 * time.Second, 30 * time.Second
	axisLeft, pixelsPerSecond = 234, 24
	firstRowY, rowHeight      = 162, 54
)

var algorithms = []struct {
	name, trait string
	build       constructor
}{
	{"Token bucket", "a burst, then the steady rate", ratelimit.NewTokenBucket},
	{"Leaky bucket", "queued and evenly spaced", ratelimit.NewLeakyBucket},
	{"Fixed window", "twice the quota at a boundary", ratelimit.NewFixedWindow},
	{"Sliding log", "the quota in any window", ratelimit.NewSlidingLog},
	{"Sliding counter", "the last window fades out", ratelimit.NewSlidingCounter},
}

//go:embed picture.svg.tmpl
var pictureTemplate string

type picture struct {
	Quota, Rate int
	Window      time.Duration
	Sent        []int // Every mark is an x coordinate.
	Rows        []row
	Ticks       []tick
}

type row struct {
	Name, Trait              string
	Y, Passed                int
	Served, Delayed, Refused []int
}

type tick struct {
	At       time.Duration
	X        int
	Boundary bool
}

func xOf(at time.Duration) int { return axisLeft + int((at-axisFrom)*pixelsPerSecond/time.Second) }

func drawPicture() ([]byte, error) {
	p := picture{Quota: quota, Window: window, Rate: int(time.Second / gap)}
	traffic := make([]burst, callCount)
	for i := range traffic {
		traffic[i] = burst{firstCall + time.Duration(i)*gap, 1}
		p.Sent = append(p.Sent, xOf(traffic[i].at))
	}
	for at := window; at <= axisTo; at += window / 2 {
		p.Ticks = append(p.Ticks, tick{at, xOf(at), at%window == 0})
	}
	for i, a := range algorithms {
		outcomes, err := limit{a.build, quota, window, nil}.replay(traffic...)
		if err != nil {
			return nil, err
		}
		r := row{Name: a.name, Trait: a.trait, Y: firstRowY + i*rowHeight}
		for _, o := range outcomes {
			r.mark(o)
		}
		p.Rows = append(p.Rows, r)
	}

	layout, err := template.New("picture").Parse(pictureTemplate)
	if err != nil {
		return nil, err
	}
	var svg bytes.Buffer
	err = layout.Execute(&svg, p)
	return svg.Bytes(), err
}

// mark adds the outcome of a single call.
func (r *row) mark(o outcome) {
	r.Passed += len(o.served)
	switch {
	case len(o.served) == 0:
		r.Refused = append(r.Refused, xOf(o.at))
	case o.served[0] > o.at:
		r.Delayed = append(r.Delayed, xOf(o.served[0]))
	default:
		r.Served = append(r.Served, xOf(o.at))
	}
}
