package admin

// This file gathers the first page: the limits' history, the clients, the bans and the stores.

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/track"
)

const (
	shownClients = 10
	shownBans    = 50
)

type overview struct {
	Time time.Time `json:"time"`
	// Scope tells a reader of the JSON that the figures are this process's own.
	Scope        string        `json:"scope"`
	TrackedSince time.Time     `json:"tracked_since"`
	Limits       []limitReport `json:"limits"`
	Heaviest     []clientRow   `json:"heaviest"`
	MostRefused  []clientRow   `json:"most_refused"`
	Bans         []banRow      `json:"bans"`
	// MoreBans is set if this process has seen bans that are not listed.
	MoreBans bool          `json:"more_bans"`
	Stores   []storeReport `json:"stores"`
	Form     lookupForm    `json:"-"`
}

type outcomes struct {
	// Admitted includes Delayed.
	Admitted    int64 `json:"admitted"`
	Delayed     int64 `json:"delayed"`
	Refused     int64 `json:"refused"`
	WouldRefuse int64 `json:"would_refuse"`
	StoreFailed int64 `json:"store_failed"`
	Estimated   bool  `json:"estimated"`
}

func (o *outcomes) add(m track.Minute) {
	o.Admitted += m.Counts[track.Admitted] + m.Counts[track.Delayed]
	o.Delayed += m.Counts[track.Delayed]
	o.Refused += m.Counts[track.Refused]
	o.WouldRefuse += m.Counts[track.WouldRefuse]
	o.StoreFailed += m.Counts[track.StoreFailed]
	o.Estimated = o.Estimated || m.IsEstimated
}

type limitReport struct {
	Name        string `json:"name"`
	Description string `json:"description,omitzero"`
	DryRun      bool   `json:"dry_run"`
	outcomes
	// Minutes is empty for a limit that has had no request in the last hour.
	Minutes []minuteReport `json:"minutes"`
}

type minuteReport struct {
	Start time.Time `json:"start"`
	outcomes
}

type clientRow struct {
	Client    name      `json:"client"`
	Requests  int64     `json:"requests"`
	Estimated bool      `json:"estimated"`
	Limits    []string  `json:"limits"`
	LastSeen  time.Time `json:"last_seen"`
}

type banRow struct {
	Client name   `json:"client"`
	Limit  string `json:"limit"`
	// Count is what a POST names to lift the ban. It is empty if the key was too long to keep.
	Count  string    `json:"count,omitzero"`
	Until  time.Time `json:"until"`
	DryRun bool      `json:"dry_run"`
	// Confirmed is set if the store has just said that the ban is in force.
	Confirmed bool `json:"confirmed"`
}

type storeReport struct {
	Limits []string `json:"limits"`
	// Shared is set for a store outside the process. Keys, Bytes and Evictions are then the fallback's.
	Shared    bool  `json:"shared"`
	Healthy   bool  `json:"healthy"`
	Keys      int64 `json:"keys"`
	Bytes     int64 `json:"bytes"`
	Evictions int64 `json:"evictions"`
	// ReadSeconds is how long the store has just taken to answer a read.
	ReadSeconds float64 `json:"read_seconds,omitzero"`
}

func (p *page) overview(ctx context.Context) *overview {
	inForce := p.policyInForce()
	o := &overview{
		Time: time.Now().UTC(), Scope: "this process", TrackedSince: p.history.Started().UTC(),
		Heaviest: p.clientRows(ctx, track.Heaviest), MostRefused: p.clientRows(ctx, track.MostRefused),
		Form: p.formFor(inForce),
	}
	var limits []limit
	for _, l := range inForce.Limits {
		limits = append(limits, limitOfPolicy(ctx, l))
	}
	limits = append(limits, p.limitsInCode(ctx)...)
	histories := p.history.Histories()
	for _, h := range histories {
		limits = append(limits, limit{Limit: h.Limit})
	}
	o.Limits = limitReports(limits, histories)
	o.Stores = storeReports(ctx, limits)
	o.Bans, o.MoreBans = p.banRows(ctx)
	return o
}

// limitReports returns a report for each name, in the order of limits.
func limitReports(limits []limit, histories []*track.History) []limitReport {
	var reports []limitReport
	indexOf := make(map[string]int)
	for _, l := range limits {
		if _, isKnown := indexOf[l.Name]; !isKnown {
			indexOf[l.Name] = len(reports)
			reports = append(reports, limitReport{Name: l.Name, Description: l.description, DryRun: l.DryRun, Minutes: []minuteReport{}})
		}
	}
	for _, h := range histories {
		report := &reports[indexOf[h.Name]]
		if report.Description == "" { // For a limit in code, only its rule says whether it is a dry run.
			report.DryRun = h.DryRun
		}
		report.Minutes = make([]minuteReport, len(h.Minutes))
		for i, m := range h.Minutes {
			report.Minutes[i].Start = m.Start
			report.Minutes[i].add(m)
			report.add(m)
		}
	}
	return reports
}

func (p *page) clientRows(ctx context.Context, list track.List) []clientRow {
	clients, rows := p.history.Clients(list), []clientRow{}
	for _, c := range clients[:min(len(clients), shownClients)] {
		row := clientRow{Client: p.nameOf(ctx, c.Sightings...), Requests: c.Requests, Estimated: c.IsEstimated, LastSeen: c.LastSeen}
		for _, s := range c.Sightings {
			row.Limits = appendNew(row.Limits, s.Name)
		}
		rows = append(rows, row)
	}
	return rows
}

// banRows asks the store about each ban, since it may have been lifted on another server.
func (p *page) banRows(ctx context.Context) (rows []banRow, hasMore bool) {
	bans, hasLost := p.history.Bans()
	rows = []banRow{}
	failed := make(map[engine.CountID]bool)
	for _, ban := range bans {
		if len(rows) == shownBans {
			return rows, true
		}
		row := banRow{Limit: ban.Name, Until: ban.Until, DryRun: ban.DryRun}
		if ban.Key != "" {
			row.Count = p.idOf(ban.Sighting)
		}
		if ban.Key != "" && !failed[ban.Count.Identity()] {
			switch usage, err := readUsage(ctx, ban.Limit, ban.Key); {
			case err != nil:
				failed[ban.Count.Identity()] = true
			case usage.BannedUntil.IsZero():
				p.history.ForgetBan(ban.Sighting)
				continue
			default:
				row.Until, row.Confirmed = usage.BannedUntil.UTC(), true
			}
		}
		row.Client = p.nameOf(ctx, ban.Sighting)
		rows = append(rows, row)
	}
	return rows, hasLost
}

// storeReports reads from each store, so that its health is known even when there is no traffic.
func storeReports(ctx context.Context, limits []limit) []storeReport {
	reports := []storeReport{}
	indexOf := make(map[*engine.Store]int)
	for _, l := range limits {
		if l.Count == nil {
			continue
		}
		store, hasStore := l.Count.Source.(ratelimit.Store)
		if !hasStore {
			continue
		}
		i, isKnown := indexOf[engine.StoreOf(store)]
		if !isKnown {
			i = len(reports)
			indexOf[engine.StoreOf(store)] = i
			reports = append(reports, probe(ctx, store, l))
		}
		reports[i].Limits = appendNew(reports[i].Limits, l.Name)
	}
	return reports
}

func probe(ctx context.Context, store ratelimit.Store, l limit) storeReport {
	began := time.Now()
	_, err := readUsage(ctx, l.Limit, "the admin page's probe")
	took, stats := time.Since(began), store.Stats()
	report := storeReport{
		Shared: l.Count.IsRemote(), Healthy: !stats.Outage && (err == nil || !l.Count.IsRemote()),
		Keys: stats.Keys, Bytes: stats.Bytes, Evictions: stats.Evictions,
	}
	if report.Shared && err == nil {
		report.ReadSeconds = took.Seconds()
	}
	return report
}

func appendNew(list []string, s string) []string {
	if slices.Contains(list, s) {
		return list
	}
	return append(list, s)
}
