package admin

// This file finds a client's counts, and reads them from their stores.

import (
	"cmp"
	"context"
	"errors"
	"html/template"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/keytext"
	"github.com/ratelimit/ratelimit/internal/track"
	"github.com/ratelimit/ratelimit/policy"
)

// count is one key under one limit. It cannot be read if it has no limiter or no key.
type count struct {
	track.Sighting
	description string
	missing     []string // what its key needs, and the subject lacks
	// isGuess is set for a key that was only tried. The limit may not use keys of that kind.
	isGuess bool
}

func (c count) isReadable() bool { return c.Limiter != nil && c.Key != "" }

// idOf returns the name of a count in a form.
func (p *page) idOf(s track.Sighting) string {
	return p.fingerprint(s.Name, s.Count.Identity(), p.history.Hash(s.Key))
}

// countOf returns the count of a key that comes from a lookup and not from a request. The address is the
// one that was looked up, and may be invalid.
func (p *page) countOf(l limit, s track.Sighting, address netip.Addr) count {
	s.Limit = l.Limit
	for _, key := range p.addressKeys(address) {
		if _, hasAddress := keytext.Split(s.Key, key); hasAddress {
			s.Address = key
		}
	}
	p.history.Identify(&s)
	return count{Sighting: s, description: l.description}
}

// clientCounts is all the counts of a subject.
type clientCounts struct {
	counts []count
	view   *policy.View // nil if the policy was not asked, or has failed
	// failure is why the policy's lookup has failed. The counts from other sources are still there.
	failure *problem
}

// countsOf joins what the policy, the limiters in code and the tracker know of s.
func (p *page) countsOf(ctx context.Context, s subject) (found clientCounts) {
	inForce := p.policyInForce()
	if p.Policy != nil && (len(s.values()) > 0 || s.Address.IsValid()) {
		client := s.Client
		if !inForce.HasCallers { // The caller is then meant for the limiters in code.
			client.Caller = ""
		}
		found = p.countsInPolicy(ctx, client)
	}
	limitsInCode := p.limitsInCode(ctx)
	shared := p.seen(func(sighting track.Sighting) bool { return sighting.IsForAll })
	for _, l := range limitsInCode {
		found.counts = append(found.counts, p.countsInCode(l, s, shared)...)
	}

	// A plan or an address can change a limit's quota. If the lookup lacks it, use the quota that the client's
	// last request had. An IPv6 address is not enough, since it may stand for its whole network.
	isPolicySure := (!inForce.HasPlans || s.Plan != "") && (!inForce.SizesByAddress || s.Address.Is4())
	for _, seen := range s.seen {
		id := p.idOf(seen)
		switch i := slices.IndexFunc(found.counts, func(c count) bool { return c.Name == seen.Name && p.idOf(c.Sighting) == id }); {
		case isDenial(seen): // A denial has no count.
		case i < 0:
			found.counts = slices.DeleteFunc(found.counts, func(c count) bool { return c.Name == seen.Name && len(c.missing) > 0 })
			found.counts = append(found.counts, count{Sighting: seen, description: sizeNote(seen, limitsInCode)})
		case found.counts[i].isGuess || !isPolicySure && !isSameSize(found.counts[i].Limit, seen.Limit):
			found.counts[i] = count{Sighting: seen, description: sizeNote(seen, limitsInCode)}
		}
	}
	return found
}

func isDenial(s track.Sighting) bool { return s.Limiter == nil }

// sizeNote describes a count that the tracker has supplied, unless it has the size of its limit in code.
func sizeNote(seen track.Sighting, limitsInCode []limit) string {
	if slices.ContainsFunc(limitsInCode, func(l limit) bool { return isSameSize(l.Limit, seen.Limit) }) {
		return ""
	}
	return "at the size of its last request here"
}

// isSameSize reports whether two limits are on one count, with one quota and burst.
func isSameSize(a, b track.Limit) bool {
	return a.Count.Identity() == b.Count.Identity() &&
		(a.Count == nil || a.Count.Quota == b.Count.Quota && a.Count.Burst == b.Count.Burst)
}

func (p *page) countsInPolicy(ctx context.Context, client policy.Client) (found clientCounts) {
	view, err := p.Policy.Lookup(ctx, client)
	if err != nil { // The policy's errors hold no key.
		found.failure = &problem{http.StatusInternalServerError, "The client's limits could not be found: " + err.Error() + "."}
		if errors.Is(err, ratelimit.ErrUnavailable) {
			found.failure.status = http.StatusServiceUnavailable
		}
		return found
	}
	found.view = view
	for _, l := range policies.LimitsOf(view) {
		c := p.countOf(limitOfPolicy(ctx, l), track.Sighting{Key: l.Key, IsForAll: l.IsForAll}, client.Address)
		c.missing = l.Missing
		found.counts = append(found.counts, c)
	}
	return found
}

// countsInCode tries each key that s could have, since a limiter does not know its rule's key function.
// The shared sightings are those of the key for all. If l has one, that count applies to s too.
func (p *page) countsInCode(l limit, s subject, shared []track.Sighting) (counts []count) {
	var keys []string
	if s.Caller != "" {
		keys = append(keys, s.Caller)
	}
	if s.Address.IsValid() {
		for _, c := range p.clientIPs() {
			keys = appendNew(appendNew(keys, c.Key(s.Address)), c.Key(s.Address, ""))
		}
	}
	for _, seen := range shared {
		if seen.Name == l.Name && seen.Count.Identity() == l.Count.Identity() {
			counts = append(counts, count{Sighting: seen, description: sizeNote(seen, []limit{l})})
			keys = slices.DeleteFunc(keys, func(key string) bool { return key == seen.Key })
		}
	}
	for _, key := range keys {
		guess := p.countOf(l, track.Sighting{Key: key}, s.Address)
		guess.isGuess = true
		counts = append(counts, guess)
	}
	return counts
}

type clientReport struct {
	Time time.Time `json:"time"`
	// Title names the client by the keys of its counts.
	Title string `json:"-"`
	// Query leads back to this page.
	Query template.URL `json:"query"`
	Done  string       `json:"-"`
	// Warning says why the policy's limits are missing, and which limits could not be read.
	Warning string `json:"warning,omitzero"`
	Plan    string `json:"plan,omitzero"`
	Denied  bool   `json:"denied"`
	// WasDenied is set if this process has recently denied the client. An exception for a part of an IPv6
	// network shows only here.
	WasDenied bool `json:"was_denied"`
	Exempt    bool `json:"exempt"`
	// Until is when the client's exception ends.
	Until  time.Time     `json:"exception_until,omitzero"`
	Counts []countReport `json:"counts"`
	Form   lookupForm    `json:"-"`
}

type countReport struct {
	Limit       string `json:"limit"`
	Description string `json:"description,omitzero"`
	DryRun      bool   `json:"dry_run"`
	// Note says why there is no usage.
	Note string `json:"note,omitzero"`
	// Error says why the count could not be read.
	Error string `json:"error,omitzero"`
	// Count is what a POST names to change it.
	Count  string       `json:"count,omitzero"`
	Client name         `json:"client,omitzero"`
	Usage  *usageReport `json:"usage,omitzero"`
}

// usageReport is a ratelimit.Usage with names for JSON.
type usageReport struct {
	Limit       int64     `json:"limit"`
	Used        int64     `json:"used"`
	Over        int64     `json:"over"`
	Pending     int64     `json:"pending"`
	Start       time.Time `json:"period_start,omitzero"`
	End         time.Time `json:"period_end,omitzero"`
	BannedUntil time.Time `json:"banned_until,omitzero"`
}

func (p *page) report(ctx context.Context, s subject) (*clientReport, *problem) {
	found := p.countsOf(ctx, s)
	report := &clientReport{
		Time: time.Now().UTC(), Query: template.URL(s.query.Encode()),
		WasDenied: slices.ContainsFunc(s.seen, isDenial), Form: p.formFor(p.policyInForce()),
	}
	if found.failure != nil {
		if len(found.counts) == 0 {
			return nil, found.failure
		}
		report.Warning = found.failure.Text
	}
	if v := found.view; v != nil {
		report.Plan, report.Denied, report.Exempt, report.Until = v.Plan, v.Denied, v.Exempt, v.Until
	}
	var failure *problem
	report.Counts, failure = p.readAll(ctx, found.counts)
	if failure != nil {
		if !slices.ContainsFunc(report.Counts, func(row countReport) bool { return row.Usage != nil }) {
			return nil, failure
		}
		report.Warning = strings.TrimSpace(report.Warning + " " + unreadWarning(report.Counts))
	}
	report.Title = p.titleOf(ctx, s, found.counts)
	return report, nil
}

// readAll returns a row for each count, and the first failure. A limit that fails gets one row, which says why.
// A guess that has no usage is left out, unless its limit would then have no row.
func (p *page) readAll(ctx context.Context, counts []count) (rows []countReport, failure *problem) {
	type limitID struct {
		name  string
		count engine.CountID
	}
	rows = []countReport{}
	var unused []countReport
	hasFailed := make(map[limitID]bool)
	for _, c := range counts {
		id := limitID{c.Name, c.Count.Identity()}
		if hasFailed[id] {
			continue
		}
		row, err := p.read(ctx, c)
		switch u := row.Usage; {
		case err != nil:
			cause := storeProblem(err)
			hasFailed[id], row.Error, failure = true, cause.Text, cmp.Or(failure, cause)
			rows = append(rows, row)
		case c.isGuess && u.Used == 0 && u.Pending == 0 && u.BannedUntil.IsZero():
			unused = append(unused, row)
		default:
			rows = append(rows, row)
		}
	}
	for _, row := range unused {
		if !slices.ContainsFunc(rows, func(shown countReport) bool { return shown.Limit == row.Limit }) {
			rows = append(rows, row)
		}
	}
	return rows, failure
}

func unreadWarning(rows []countReport) string {
	var names []string
	for _, row := range rows {
		if row.Error != "" {
			names = appendNew(names, row.Limit)
		}
	}
	return "These limits could not be read: " + strings.Join(names, ", ") + "."
}

func (p *page) read(ctx context.Context, c count) (countReport, error) {
	row := countReport{Limit: c.Name, Description: c.description, DryRun: c.DryRun}
	switch {
	case c.Limiter == nil:
		row.Note = "This limit does not apply to this client."
	case len(c.missing) > 0:
		row.Note = "To read it, also give the " + strings.Join(c.missing, " and the ") + "."
	case c.Key == "":
		row.Note = "The key was too long to keep. To read it, look it up."
	default:
		usage, err := readUsage(ctx, c.Limit, c.Key)
		if err != nil {
			return row, err
		}
		row.Count, row.Client, row.Usage = p.idOf(c.Sighting), p.nameOf(ctx, c.Sighting), (*usageReport)(&usage)
	}
	return row, nil
}

// titleOf names what the operator has typed or picked.
func (p *page) titleOf(ctx context.Context, s subject, counts []count) string {
	var names []string
	for _, value := range s.values() {
		var sightings []track.Sighting
		for _, c := range counts {
			if c.Key == value && !c.IsForAll {
				sightings = append(sightings, c.Sighting)
			}
		}
		if len(sightings) == 0 { // Without a limit there is no label.
			names = append(names, name{Fingerprint: p.fingerprint(track.ClientID(p.history.Hash(value))), Hidden: true}.String())
		} else {
			names = append(names, p.nameOf(ctx, sightings...).String())
		}
	}
	names = append(names, p.addressKeys(s.Address)...)
	if len(names) == 0 {
		return p.nameOf(ctx, s.seen...).String()
	}
	return strings.Join(names, ", ")
}
