package replay

// This file counts the decisions, in memory that does not grow with the log.

import (
	"cmp"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/tally"
)

const (
	// exactClients is how many clients are counted exactly, and exactClientsOfLimit how many for each limit.
	exactClients, exactClientsOfLimit = 100_000, 10_000
)

// The timeline's series. Each limit's refusals follow them.
const (
	requestSeries = iota
	refusedSeries
	waitedSeries
	firstLimitSeries
)

type counts struct {
	replay *replay
	total  Report // only its counters; report fills in the rest
	limits map[string]*limitCounts
	routes []Route

	records                 *tally.Top[clientRecord]
	clients, clientsRefused tally.Distinct
	timeline                timeline
	first, last             int64
	seen                    seen
}

// seen is how many entries had each property that a note depends on.
type seen struct {
	wholeSeconds, durations, statuses, hosts    int64
	callers, plans, forwarded, unknownRedirects int64
	unknownPlans, noAddresses                   int64
	keys                                        []int64
}

type limitCounts struct {
	Limit
	series  int
	clients tally.Distinct
}

type clientRecord struct {
	Client     // It gets its name when it is first refused or delayed.
	hash       uint64
	mayBeProxy bool
}

func mostAffectedFirst(a, b *clientRecord) int {
	if a.Refused != b.Refused || a.Waited != b.Waited {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(b.Waited, a.Waited))
	}
	return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.hash, b.hash))
}

func newCounts(p *replay) *counts {
	c := &counts{
		replay:         p,
		limits:         map[string]*limitCounts{},
		records:        tally.NewTop(exactClients, mostAffectedFirst),
		clients:        tally.NewDistinct(exactClients),
		clientsRefused: tally.NewDistinct(exactClients),
		timeline:       timeline{series: make([][]int64, firstLimitSeries+len(p.policy.Limits))},
		seen:           seen{keys: make([]int64, len(p.KeyNames))},
	}
	for i, l := range p.policy.Limits {
		c.limits[l.Name] = &limitCounts{
			Limit:   Limit{Name: l.Name, Description: l.Description, IsSimulated: len(p.missingKeys(l)) == 0, IsDryRun: l.DryRun},
			series:  firstLimitSeries + i,
			clients: tally.NewDistinct(exactClientsOfLimit),
		}
	}
	for _, r := range p.policy.Routes {
		c.routes = append(c.routes, Route{Route: cmp.Or(r.Pattern, "*")})
	}
	return c
}

func oneIf(is bool) int64 {
	if is {
		return 1
	}
	return 0
}

// arrive counts what does not depend on the decision. Entries come in order of time.
func (c *counts) arrive(e *accesslog.Entry) {
	if c.first == 0 {
		c.first = e.At
		c.timeline.begin(e.At)
	}
	c.last = e.At
	s := &c.seen
	s.wholeSeconds += oneIf(e.IsWholeSecond)
	s.durations += oneIf(e.HasDuration)
	s.statuses += oneIf(e.Status != 0)
	s.hosts += oneIf(e.Host != "")
	s.callers += oneIf(e.Caller != "")
	s.plans += oneIf(e.Plan != "")
	s.unknownPlans += oneIf(e.Plan != "" && !c.replay.policy.KnowsPlan(e.Plan))
	s.forwarded += oneIf(e.Forwarded != "")
	for i, key := range e.Keys {
		s.keys[i] += oneIf(key != "")
	}
}

// add counts v, which has been decided.
func (c *counts) add(v *visit, isRefused bool) {
	wait, step := v.exchange.Request().Waited, c.timeline.stepOf(v.Entry.At)
	c.total.add(isRefused, wait)
	c.routes[v.route].add(isRefused, wait)
	c.seen.noAddresses += oneIf(!v.address.IsValid())
	c.total.Denied += oneIf(v.isDenied)
	if v.Entry.Status == http.StatusTooManyRequests {
		c.total.Logged429++
		c.total.Logged429Refused += oneIf(isRefused)
	}
	c.timeline.add(requestSeries, step, 1)
	c.timeline.add(refusedSeries, step, oneIf(isRefused))
	c.timeline.add(waitedSeries, step, oneIf(!isRefused && wait > 0))
	cause := c.addToLimits(v, step)

	record, isNew := c.records.Record(v.Client)
	if isNew {
		record.hash, record.mayBeProxy = v.Client, v.MayBeProxy()
		c.clients.Add(v.Client)
	}
	record.add(isRefused, wait)
	if isRefused && record.Refused == 1 {
		c.clientsRefused.Add(v.Client)
	}
	if isRefused || wait > 0 {
		record.Limit = cause
		if record.Client.Client == "" {
			record.Client.Client = v.clientName(c.replay.proxies, c.replay.ShowCallers)
		}
	}
}

// addToLimits returns the name of a limit that has refused or delayed v, if any has.
func (c *counts) addToLimits(v *visit, step int) (cause string) {
	request := v.exchange.Request()
	for i := range request.Ops {
		op := &request.Ops[i]
		l := c.limits[op.Name()]
		switch outcome := ratelimit.Outcome(v.exchange.Outcome(op)); outcome {
		case ratelimit.Refused, ratelimit.WouldRefuse:
			l.add(true, 0)
			l.RefusedInBan += oneIf(op.BanLeft > 0)
			l.clients.Add(v.Client)
			c.timeline.add(l.series, step, 1)
			if outcome == ratelimit.Refused {
				cause = l.Name
			}
		case ratelimit.Delayed:
			l.add(false, request.Waited)
			cause = l.Name
		default:
			l.add(false, 0)
		}
		lacksLocation := op.MayReturn == store.Refundable && httpwrap.IsRedirect(v.Entry.Status) && v.Entry.Location == ""
		c.seen.unknownRedirects += oneIf(lacksLocation)
	}
	return cause
}

// report completes the report, once all requests have ended.
func (p *replay) report(sources []accesslog.Source, summary accesslog.Summary) *Report {
	c := p.counts
	r := &c.total
	r.Policy, r.Summary, r.Routes = p.Policy, summary, c.routes
	for _, source := range sources {
		r.Logs = append(r.Logs, source.Name)
	}
	r.From, r.To = time.Unix(0, c.first).UTC(), time.Unix(0, c.last).UTC()
	r.Clients = c.clients.Count()
	r.ClientsRefused = min(c.clientsRefused.Count(), r.Clients)
	r.ShareClientsRefused = float64(r.ClientsRefused) / float64(r.Clients)
	r.IsEstimated = !c.records.IsExact()

	series := c.timeline.series
	r.Timeline = Timeline{
		Start: time.Unix(c.timeline.start, 0).UTC(), StepSeconds: c.timeline.step,
		Requests: series[requestSeries], Refused: series[refusedSeries], Waited: series[waitedSeries],
	}
	for _, defined := range p.policy.Limits {
		l := c.limits[defined.Name]
		l.ClientsRefused, l.RefusedByStep = l.clients.Count(), []int64{}
		if l.Refused > 0 {
			l.RefusedByStep = padded(series[l.series], len(series[requestSeries]))
		}
		r.Limits = append(r.Limits, l.Limit)
		r.IsEstimated = r.IsEstimated || !l.clients.IsExact()
	}
	records := c.records.Sorted()
	r.TopClients = []Client{}
	for _, record := range records[:min(len(records), p.Top)] {
		if record.Refused+record.Waited > 0 {
			r.TopClients = append(r.TopClients, record.Client)
		}
	}
	r.Notes = p.notes(r, records)
	return r
}
