package replay

// This file counts over time, in a bounded number of steps however long the log is.

import (
	"slices"
	"time"
)

const maxSteps = 300

// stepSeconds are the lengths of a step up to a day, after which it doubles. Each divides the next.
var stepSeconds = []int64{1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600}

// timeline holds several series of counts with the same time steps. A series ends at its last count.
type timeline struct {
	start, step int64 // in Unix seconds; start is a multiple of step
	series      [][]int64
}

// begin sets the earliest time.
func (t *timeline) begin(at int64) { t.start, t.step = at/int64(time.Second), 1 }

// stepOf returns the step that a time is in, and lengthens the steps if there would be too many.
func (t *timeline) stepOf(at int64) int {
	second := at / int64(time.Second)
	for (second-t.start)/t.step >= maxSteps {
		t.lengthen()
	}
	return int((second - t.start) / t.step)
}

func (t *timeline) lengthen() {
	oldStart, oldStep := t.start, t.step
	t.step *= 2
	if i := slices.Index(stepSeconds, oldStep); i >= 0 && i+1 < len(stepSeconds) {
		t.step = stepSeconds[i+1]
	}
	t.start -= t.start % t.step
	for s, old := range t.series {
		t.series[s] = nil
		for i, count := range old {
			t.add(s, int((oldStart+int64(i)*oldStep-t.start)/t.step), count)
		}
	}
}

func (t *timeline) add(series, step int, count int64) {
	if step >= len(t.series[series]) {
		t.series[series] = padded(t.series[series], step+1)
	}
	t.series[series][step] += count
}

func padded(series []int64, length int) []int64 {
	return append(series, make([]int64, length-len(series))...)
}
