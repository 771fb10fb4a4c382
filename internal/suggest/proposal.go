package suggest

// This file chooses the limits, and their quotas.

import (
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"testing/fstest"
	"time"

	"github.com/ratelimit/ratelimit/internal/outline"
	"github.com/ratelimit/ratelimit/policy"
)

const (
	failureWindow = 15 * time.Minute
	// leastFailures leaves room for a person who mistypes a password.
	leastFailures = 5
)

// The indexes of the limits of the default route.
var generalLimits = []int{0, 1}

type limit struct {
	name         string
	window       time.Duration
	failuresOnly bool

	peaks   []int64 // sorted, of the sampled clients that it counted
	highest int64
	quota   int64
}

// ownRoute is a route with a limit of its own.
type ownRoute struct {
	finding
	limits []int
}

type proposal struct {
	Config
	limits    []limit
	routes    []ownRoute
	isSampled bool
	// draft is the policy before it has its quotas. It says which limits a request is charged.
	draft *outline.Policy
}

func newProposal(config Config, findings []finding) (*proposal, error) {
	p := &proposal{Config: config, limits: []limit{{name: "burst", window: config.Short}, {name: "sustained", window: config.Long}}}
	if err := p.loadDraft(); err != nil {
		return nil, err
	}
	for _, f := range findings {
		own := limit{name: p.nameFor(f.pattern), window: config.Long}
		rt := ownRoute{finding: f, limits: slices.Concat(generalLimits, []int{len(p.limits)})}
		switch f.need {
		case loginRoute:
			own.window, own.failuresOnly = failureWindow, true
		case busyRoute:
			rt.limits = rt.limits[len(generalLimits):]
		}
		larger := &proposal{Config: config, limits: append(p.limits, own), routes: append(p.routes, rt)}
		if larger.loadDraft() == nil { // Otherwise the route conflicts with an earlier one.
			p = larger
		}
	}
	return p, nil
}

// fileName is what errors call the proposal.
const fileName = "the proposal"

// files holds the policy as it is now, under fileName.
func (p *proposal) files() fs.FS { return fstest.MapFS{fileName: {Data: []byte(p.body())}} }

func (p *proposal) loadDraft() (err error) {
	p.draft, err = outline.Load(fileName, policy.Config{FS: p.files()}, nil)
	return err
}

// nameFor returns a new name for a route's limit, such as get-reports.
func (p *proposal) nameFor(pattern string) string {
	method, urlPath, _ := strings.Cut(strings.ToLower(pattern), " ")
	word := "root"
	for segment := range strings.SplitSeq(urlPath, "/") {
		if segment != "" && segment[0] != '{' {
			word = segment
		}
	}
	name := method + "-" + word
	for n := 2; slices.ContainsFunc(p.limits, func(l limit) bool { return l.name == name }); n++ {
		name = fmt.Sprintf("%s-%s-%d", method, word, n)
	}
	return name
}

// allBut returns the least peak that all but the given number of clients stay within.
func (l *limit) allBut(clients int) int64 {
	if clients >= len(l.peaks) {
		return 0
	}
	return l.peaks[len(l.peaks)-1-clients]
}

// within returns the least peak that all but a share of the limit's clients stay within.
func (l *limit) within(share float64) int64 { return l.allBut(partOf(len(l.peaks), share)) }

// partOf returns a share of the clients, rounded down. It allows for the rounding error in a share such as 0.01.
func partOf(clients int, share float64) int { return int(math.Floor(float64(clients)*share + 1e-9)) }

// chooseQuotas finds quotas that together touch no more than the share of the clients. Different
// limits refuse different clients, so each limit may have to refuse less than that share.
func (p *proposal) chooseQuotas(m *meter) {
	clients := slices.Collect(m.peaks.Values())
	p.isSampled = !m.peaks.IsExact()
	for i := range p.limits {
		l := &p.limits[i]
		for _, peaks := range clients {
			if peaks[i] > 0 {
				l.peaks = append(l.peaks, peaks[i])
			}
		}
		slices.Sort(l.peaks)
		l.highest = m.highest[i]
	}
	for share := p.Share; ; share *= 0.9 {
		for i := range p.limits {
			l := &p.limits[i]
			l.quota = roundUp(max(l.within(share), 1))
			if l.failuresOnly { // Most clients that fail often may be attackers, so take the share of all clients.
				l.quota = roundUp(max(l.allBut(partOf(len(clients), share)), leastFailures))
			}
		}
		if p.countTouched(clients) <= partOf(len(clients), p.Share) {
			return
		}
	}
}

func (p *proposal) countTouched(clients [][]int64) (touched int) {
	for _, peaks := range clients {
		for i, peak := range peaks {
			if peak > p.limits[i].quota {
				touched++
				break
			}
		}
	}
	return touched
}

// roundUp keeps two significant digits.
func roundUp(n int64) int64 {
	if n <= 100 {
		return n
	}
	return 10 * roundUp((n+9)/10)
}
