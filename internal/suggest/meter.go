package suggest

// This file measures each client's peak use: the most requests that it made within any one window.

import (
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/outline"
	"github.com/ratelimit/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/internal/tally"
)

const (
	// sampledClients is how many clients' peaks are kept. Beyond that, the percentiles are those of a sample.
	sampledClients = 100_000
	// runsInWindow bounds a window's memory. It can add 1/256 to the length of the window.
	runsInWindow = 256
)

// window counts a client's recent requests.
type window struct {
	runs  []run // oldest first
	count int64
}

// run is requests that came close together. They leave the window with the last of them.
type run struct{ first, last, count int64 }

// countAt returns how many requests there have been within length of a time, and forgets the others.
func (w *window) countAt(at int64, length time.Duration) int64 {
	for len(w.runs) > 0 && w.runs[0].last <= at-int64(length) {
		w.count -= w.runs[0].count
		w.runs = w.runs[1:]
	}
	return w.count
}

func (w *window) add(at int64, length time.Duration) {
	if n := len(w.runs); n == 0 || at-w.runs[n-1].first > int64(length)/runsInWindow {
		w.runs = append(w.runs, run{first: at})
	}
	newest := &w.runs[len(w.runs)-1]
	newest.last = at
	newest.count++
	w.count++
}

// activeClient is one whose requests may still be in a window. Its slices have an item for each limit.
type activeClient struct {
	windows []window
	peaks   []int64 // shared with the sample, if the client is in that
	last    int64
}

// meter measures the peaks for a proposal's limits.
type meter struct {
	proposal *proposal
	active   map[uint64]*activeClient
	sweepAt  int // the number of active clients at which the idle ones are next dropped
	longest  time.Duration

	peaks   *tally.Sample[[]int64]
	highest []int64 // of all clients, in the sample or not
}

func newMeter(p *proposal) *meter {
	m := &meter{
		proposal: p, active: map[uint64]*activeClient{},
		peaks: tally.NewSample[[]int64](sampledClients), highest: make([]int64, len(p.limits)),
	}
	for _, l := range p.limits {
		m.longest = max(m.longest, l.window)
	}
	return m
}

func (m *meter) add(r *replay.Request) {
	e, client := r.Entry, m.clientOf(r)
	client.last = e.At
	draft := m.proposal.draft
	for _, rule := range draft.Choose(r.HTTP).Rules {
		i := slices.IndexFunc(draft.Limits, func(l *outline.Limit) bool { return l.Limiter == rule.Limiter })
		l, w := &m.proposal.limits[i], &client.windows[i]
		// A request needs room in the limit even if it then succeeds, and its charge is given back.
		client.peaks[i] = max(client.peaks[i], w.countAt(e.At, l.window)+1)
		m.highest[i] = max(m.highest[i], client.peaks[i])
		if !l.failuresOnly || r.HasFailed() {
			w.add(e.At, l.window)
		}
	}
}

func (m *meter) clientOf(r *replay.Request) *activeClient {
	if client := m.active[r.Client]; client != nil {
		return client
	}
	if len(m.active) >= m.sweepAt {
		maps.DeleteFunc(m.active, func(_ uint64, c *activeClient) bool { return c.last <= r.Entry.At-int64(m.longest) })
		m.sweepAt = 2*len(m.active) + 1000
	}
	client := &activeClient{windows: make([]window, len(m.highest)), peaks: m.peaks.Get(r.Client)}
	if client.peaks == nil {
		client.peaks = make([]int64, len(m.highest))
		m.peaks.Put(r.Client, client.peaks)
	}
	m.active[r.Client] = client
	return client
}
