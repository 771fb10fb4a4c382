package suggest

// This file groups requests into routes, and finds those that need a limit of their own.

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ratelimit/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/internal/report"
	"github.com/ratelimit/ratelimit/internal/tally"
)

const (
	maxRoutes, maxFindings = 2000, 6
	// A route is named only if it is used enough, and by enough clients that its path is unlikely to be a secret.
	leastRequests, leastClients = 20, 3
	// A route stands out if it is this many times slower, or is called this many times more, than the rest.
	standsOut = 10
	leastSlow = 250 * time.Millisecond
)

var (
	methods    = []string{"GET", "POST", "PUT", "PATCH", "DELETE"}
	loginWords = []string{"login", "log-in", "log_in", "signin", "sign-in", "sign_in", "session", "sessions", "token", "wp-login.php"}
)

// route is the requests whose paths differ only in their ids.
type route struct {
	pattern                   string
	requests, denied, unknown int64 // The last two had 401 or 403, and 404 or 405.
	timed                     int64
	seconds                   float64 // the sum of the durations of those that are timed
	clients                   tally.Distinct
}

type survey struct {
	routes *tally.Top[route]
	all    route
	buffer []byte
}

func newSurvey() *survey {
	busiestFirst := func(a, b *route) int {
		return cmp.Or(cmp.Compare(b.requests, a.requests), cmp.Compare(a.pattern, b.pattern))
	}
	return &survey{routes: tally.NewTop(maxRoutes, busiestFirst), all: route{clients: tally.NewDistinct(10_000)}}
}

func (s *survey) add(r *replay.Request) {
	s.all.add(r)
	if !slices.Contains(methods, r.Entry.Method) || !strings.HasPrefix(r.Entry.Path, "/") {
		return
	}
	s.buffer = appendPattern(s.buffer[:0], r.Entry.Method, r.Entry.Path)
	record, isNew := s.routes.Record(xxhash.Sum64(s.buffer))
	if isNew {
		record.pattern, record.clients = string(s.buffer), tally.NewDistinct(500)
	}
	record.add(r)
}

func (rt *route) add(r *replay.Request) {
	rt.requests++
	rt.clients.Add(r.Client)
	switch r.Entry.Status {
	case http.StatusUnauthorized, http.StatusForbidden:
		rt.denied++
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		rt.unknown++
	}
	if r.Entry.HasDuration && r.Entry.Status != http.StatusSwitchingProtocols {
		rt.timed++
		rt.seconds += r.Entry.Duration.Seconds()
	}
}

// need is why a route should have a limit of its own.
type need int

const (
	loginRoute need = iota // Its failures should be counted.
	slowRoute              // It should have a limit as well as the general ones.
	busyRoute              // It should have a limit instead of the general ones, which it would make too loose.
)

type finding struct {
	pattern string
	need    need
	reason  string
}

// findings returns the busiest routes that need a limit of their own.
func (s *survey) findings() (found []finding) {
	for _, rt := range s.routes.Sorted() {
		if f, ok := s.judge(rt); ok && len(found) < maxFindings {
			found = append(found, f)
		}
	}
	return found
}

func (s *survey) judge(rt *route) (f finding, ok bool) {
	method, urlPath, _ := strings.Cut(strings.TrimSuffix(rt.pattern, "/{$}"), " ")
	isPost, clients := method == http.MethodPost, rt.clients.Count()
	isLogin := isPost && isAmong(loginWords, path.Base(urlPath))
	mayBeSecret := clients < leastClients && (!isLogin || strings.Count(urlPath, "/") > 1)
	if rt.requests < leastRequests || mayBeSecret || rt.unknown > rt.requests/2 {
		return f, false
	}
	// Without other requests these are NaN, and no route stands out.
	perClient, othersPerClient := float64(rt.requests)/float64(clients), float64(s.all.requests-rt.requests)/float64(s.all.clients.Count())
	mean, othersMean := rt.seconds/float64(rt.timed), (s.all.seconds-rt.seconds)/float64(s.all.timed-rt.timed)
	switch {
	case isLogin || isPost && rt.denied >= rt.requests/5:
		return finding{rt.pattern, loginRoute, fmt.Sprintf("looks like a login: %s of its %s requests got 401 or 403",
			report.Share(rt.denied, rt.requests), report.Count(rt.requests))}, true
	case rt.requests >= s.all.requests/10 && rt.requests < s.all.requests && perClient >= standsOut*max(othersPerClient, 1):
		return finding{rt.pattern, busyRoute, fmt.Sprintf("is called far more than the rest: %.0f times by each of its clients, "+
			"against %.0f for all other routes together", perClient, othersPerClient)}, true
	case mean >= leastSlow.Seconds() && mean >= standsOut*othersMean:
		return finding{rt.pattern, slowRoute, fmt.Sprintf("is slow: it takes %s on average, against %s for the rest",
			report.Seconds(mean), report.Seconds(othersMean))}, true
	}
	return f, false
}
