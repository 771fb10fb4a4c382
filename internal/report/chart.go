package report

// This file lays out the charts. A chart is an SVG that stretches to any width. Its labels are HTML
// outside it, so that they keep their size on a phone.

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/replay"
)

const (
	chartHeight = 100
	// leastHeight keeps a count of 1 visible beside large ones.
	leastHeight = 1.5
)

// chart has a bar for each step. A step is one unit wide.
type chart struct {
	Steps  int
	Layers []layer
	Levels []string // the labels of the top, the middle and the bottom
}

// layer is one series. Its bars stand on those of the layers before.
type layer struct {
	Class  string
	Path   string
	counts []int64
}

func newChart(layers ...layer) *chart {
	c := &chart{Steps: len(layers[0].counts), Layers: layers}
	totals := make([]int64, c.Steps)
	for _, l := range layers {
		for i, count := range l.counts {
			totals[i] += count
		}
	}
	top := roundTop(slices.Max(totals))
	c.Levels = []string{Count(top), Count(top / 2), "0"}
	bases := make([]float64, c.Steps)
	for l := range layers {
		var path strings.Builder
		for i, count := range layers[l].counts {
			if count > 0 {
				height := max(chartHeight*float64(count)/float64(top), leastHeight)
				fmt.Fprintf(&path, "M%d.08 %.1fv-%.1fh.84v%.1[3]fz", i, chartHeight-bases[i], height)
				bases[i] += height
			}
		}
		layers[l].Path = path.String()
	}
	return c
}

// roundTop returns a round, even number that is at least most.
func roundTop(most int64) int64 {
	for scale := int64(1); ; scale *= 10 {
		for _, digits := range []int64{2, 4, 6, 8, 10, 12, 16, 20, 24, 30} {
			if digits*scale >= most {
				return digits * scale
			}
		}
	}
}

// step is the figures of one bar.
type step struct{ Time, Requests, Refused, Waited string }

func stepsOf(t *replay.Timeline) (steps []step) {
	for i := range t.Requests {
		steps = append(steps, step{timeOf(t, float64(i)).Format(time.DateTime), Count(t.Requests[i]), Count(t.Refused[i]), Count(t.Waited[i])})
	}
	return steps
}

func timeOf(t *replay.Timeline, steps float64) time.Time {
	return t.Start.Add(time.Duration(steps*float64(t.StepSeconds)) * time.Second)
}

// ticksOf returns five labels at even distances, from the start of the first step to the end of the last.
func ticksOf(t *replay.Timeline) (ticks []string) {
	const day = 24 * 3600
	layout := "Jan 2 15:04"
	switch span := int64(len(t.Requests)) * t.StepSeconds; {
	case span <= 1800:
		layout = time.TimeOnly
	case span <= day:
		layout = "15:04"
	case span > 30*day:
		layout = time.DateOnly
	}
	for quarter := range 5 {
		ticks = append(ticks, timeOf(t, float64(quarter*len(t.Requests))/4).Format(layout))
	}
	return ticks
}
