package soak

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/policy"
)

// This file audits a round. It compares what the servers answered with the laws, and with what the store holds.
// Every allowance in it is one that the manual lists, and is given only to the process and the key concerned.

// breach is a kind of finding.
type breach string

const (
	lostCharge    breach = "a charge was lost"
	extraCharge   breach = "more was charged than was admitted"
	tooMany       breach = "too much was admitted"
	tooManyAlone  breach = "a process in an outage admitted more than it knew was left"
	needlessLocal breach = "a request was decided without a store that was answering"
	wrongBan      breach = "a ban was lost or not earned"
	wrongNotice   breach = "a crossing was missed or repeated"
	wrongAnswer   breach = "a request failed"
)

type finding struct {
	kind   breach
	detail string
}

// sight is something that the load is meant to cause.
type sight string

const (
	sawRequest       sight = "requests"
	sawExhaustion    sight = "keys that ran out"
	sawOutage        sight = "admissions in an outage"
	sawWait          sight = "waits in a queue"
	sawBan           sight = "bans"
	sawDoubt         sight = "requests cut short by a kill"
	sawCrossing      sight = "crossings"
	sawStall         sight = "rounds in which a stall of the machine caused an outage"
	sawExpiredLeases sight = "killed servers whose leases ran out"
)

var mustBeSeen = []sight{sawExhaustion, sawOutage, sawWait, sawBan}

const (
	// staleFor is how old a hot key's local answer can be.
	staleFor = 100 * time.Millisecond
	// mostPrepaid is what a process can have prepaid on a key and not yet given back: two batches in use and
	// one on its way back, each at most 1/1024 of the quota and a unit for the refill.
	mostPrepaid = 3 * (billedQuota/1024 + 1)
)

func (e entry) isAdmitted() bool { return e.Outcome != nil && e.HandlerStart != 0 }

func (e entry) isByStore() bool { return e.Outcome != nil && !e.WithoutStore }

// earliest returns a time before which e cannot have had its turn. Only a leaky bucket gives a delay.
func (e entry) earliest() int64 { return e.Start + int64(e.Delay) }

// granted returns the units of e that had to fit. An overrun is charged whether or not it fits.
func (e entry) granted() int64 {
	if e.Outcome == nil {
		return 0
	} else if e.Billing == settled {
		return min(e.Cost, estimate)
	}
	return e.Cost
}

// mostHeld returns the most that e can have charged at any time.
func (e entry) mostHeld() int64 {
	switch e.Billing {
	case settled:
		return max(e.Units, estimate)
	case spent:
		return estimate + 16 + 32 // Spend's first batch, and a second if that lapses
	}
	return 1
}

type ledger struct {
	*round
	findings []finding
	// isStalled is set if the machine stalled for so long that an outage may have started by accident.
	isStalled bool
}

func (l *ledger) find(kind breach, format string, args ...any) {
	l.findings = append(l.findings, finding{kind, fmt.Sprintf(format, args...)})
}

func (r *round) audit() []finding {
	l := &ledger{round: r, isStalled: r.witness.longest > r.store.timeout/2}
	l.checkAnswers()
	books := map[account][]entry{}
	for _, e := range r.entries {
		a := account{e.Limit, e.Key}
		books[a] = append(books[a], e)
		if _, isBilled := r.left[a]; isBilled || e.Limit == "running" {
			site := account{"site", e.Key}
			books[site] = append(books[site], siteEntry(e))
		}
	}
	for a, entries := range books {
		switch left, isBilled := r.left[a]; {
		case isBilled:
			l.checkCharges(a, entries, billedQuota-left)
			l.checkQuota(a, entries, left)
			l.checkNotice(a, entries)
		case a.limit == "site":
			l.checkCharges(a, entries, 0)
		case a.limit == "login":
			l.checkCharges(a, entries, 0)
			l.checkQuota(a, entries, loginQuota)
			l.checkBan(a, entries)
		case a.limit == "running":
			l.checkInFlight(a, entries)
		case a.limit == r.pacedLimit:
			l.checkPace(a, entries)
		}
	}
	l.checkOrphans()
	return l.findings
}

// siteEntry returns e as the limit "site" sees it, which charges each admitted request 1 unit.
func siteEntry(e entry) entry {
	e.Billing = flat
	if e.isAdmitted() {
		e.Outcome = new(*e.Outcome)
		e.Cost = 1
	}
	return e
}

// usage reads an account in the store.
func (l *ledger) usage(a account) ratelimit.Usage {
	all, err := must(l.auditor.policy.Lookup(l.Context(), policy.Client{Caller: a.key})).Usage(l.Context())
	require.NoError(l, err)
	return all[slices.IndexFunc(all, func(u policy.LimitUsage) bool { return u.Name == a.limit })].Usage
}

// checkAnswers checks that no request failed, and law 10: the fallback decides only during a fault.
func (l *ledger) checkAnswers() {
	needless, cause := 0, ""
	for _, e := range l.entries {
		l.seen[sawRequest]++
		if e.Outcome == nil {
			l.seen[sawDoubt]++
			continue
		}
		hasHungUp := e.Status == http.StatusServiceUnavailable && e.Patience > 0
		if e.Err != "" || e.Status >= http.StatusInternalServerError && !hasHungUp {
			l.find(wrongAnswer, "%+v got %+v", e.Order, *e.Outcome)
		}
		if outage := l.outages[e.process]; e.WithoutStore && (e.End < outage.from || e.Start > outage.until) {
			needless, cause = needless+1, cmp.Or(cause, e.StoreErr)
		}
		if e.WithoutStore && e.isAdmitted() {
			l.seen[sawOutage]++
		}
		if e.HasWaited {
			l.seen[sawWait]++
		}
	}
	if needless > 0 && l.isStalled {
		l.seen[sawStall]++
	} else if needless > 0 {
		l.find(needlessLocal, "%d requests (%s), and the store's longest silence was %v", needless, cause, l.witness.longest)
	}
}

// diedInOutage reports whether p was killed when it may have had something to write back.
func (l *ledger) diedInOutage(p *process) bool {
	_, hadOutage := l.outages[p]
	return p.isKilled.Load() && (hadOutage || l.isStalled)
}

// isInDoubt reports whether a kill may have kept the store from hearing how e ended.
func (l *ledger) isInDoubt(e entry) bool {
	if e.Outcome == nil {
		return true
	}
	mayNeedUndoing := e.Patience > 0 && e.End-e.Start >= int64(e.Patience)
	return e.process.isKilled.Load() && mayNeedUndoing || l.diedInOutage(e.process) && e.End > l.outages[e.process].from
}

// checkCharges checks that the store holds exactly what was acknowledged, unless a kill leaves that in doubt.
func (l *ledger) checkCharges(a account, entries []entry, before int64) {
	least, most, prepaid, unclosed := before, before, int64(0), int64(0)
	for _, e := range entries {
		if l.isInDoubt(e) { // Even a charge whose cost is certain stays open if its process died before closing it.
			unclosed += e.mostHeld()
		}
		switch {
		case !l.isInDoubt(e):
			least, most = least+e.Cost, most+e.Cost
		case e.isByStore(): // An overrun may be missing, but not what the store admitted.
			least, most = least+e.granted(), most+e.mostHeld()
		default:
			most += e.mostHeld()
		}
		if e.process.isKilled.Load() && (a.limit == "site" || a.key == l.key(hot) && a.limit != "month") {
			prepaid = mostPrepaid
		}
	}
	if len(l.outages) > 0 && (a.limit == "site" || a.limit == "token_bucket") {
		most++ // A bucket's refund across an outage can lack a fraction of a unit, and usage is rounded up.
	}
	u := l.usage(a)
	switch held := u.Used + u.Pending; {
	case held < least:
		l.find(lostCharge, "%v holds %d units, and %d were acknowledged", a, held, least)
	case held > most+prepaid:
		l.find(extraCharge, "%v holds %d units, and at most %d were charged", a, held, most+prepaid)
	case u.Pending > unclosed+prepaid:
		l.find(extraCharge, "%v has %d units in charges that were never closed, and kills explain %d", a, u.Pending, unclosed+prepaid)
	}
}

// checkQuota checks law 1 on an account that restores nothing. The store admits at most what is left. In an
// outage a process admits at most what was left when it last heard from the store.
func (l *ledger) checkQuota(a account, entries []entry, left int64) {
	var byStore, total int64
	local := map[*process][]entry{}
	for _, e := range entries {
		total += e.granted()
		if e.isByStore() {
			byStore += e.granted()
		} else if e.granted() > 0 {
			local[e.process] = append(local[e.process], e)
		}
	}
	if byStore > left {
		l.find(tooMany, "%v: the store admitted %d units, and %d were left", a, byStore, left)
	}
	if total >= left-mostSpent && a.limit != "login" {
		l.seen[sawExhaustion]++
	}
	for _, own := range local {
		// What a process knows only grows, so its last admission is the one to check.
		last := slices.MaxFunc(own, func(a, b entry) int { return cmp.Compare(a.Start, b.Start) })
		known, hasHeard := knownBefore(last, entries)
		allowed := left
		if !hasHeard && a.limit != "login" { // A key that a process has not seen starts unused there.
			allowed = billedQuota
		}
		if known+last.granted() > allowed {
			l.find(tooManyAlone, "%v: it knew of %d units, admitted %d more, and %d were left", a, known, last.granted(), allowed)
		}
	}
}

// knownBefore returns the units that the process of e must have known of when e started: its own, and those
// that the store had admitted before its last answer to that process. It also reports whether there was one.
func knownBefore(e entry, entries []entry) (units int64, hasHeard bool) {
	var heardAt int64
	for _, other := range entries {
		if other.process == e.process && other.isByStore() && other.End < e.Start && other.Status != http.StatusServiceUnavailable {
			heardAt = max(heardAt, other.Start-int64(staleFor))
		}
	}
	for _, other := range entries {
		if other.Outcome != nil && (other.process == e.process && other.End < e.Start || other.isByStore() && other.End < heardAt) {
			units += other.granted()
		}
	}
	return units, heardAt != 0
}

// checkNotice checks that one request saw a calendar quota cross its threshold. A kill or an outage
// can lose or repeat that.
func (l *ledger) checkNotice(a account, entries []entry) {
	if a.limit != "month" || l.isStalled || len(l.outages) > 0 || slices.ContainsFunc(entries, func(e entry) bool { return e.process.isKilled.Load() }) {
		return
	}
	crossings, want := 0, 0
	for _, e := range entries {
		crossings += e.Crossings
	}
	if float64(l.usage(a).Used)/billedQuota >= l.notice(a) {
		want = 1
	}
	l.seen[sawCrossing] += crossings
	if crossings != want {
		l.find(wrongNotice, "%v: %d requests crossed, and %d should have", a, crossings, want)
	}
}

// checkBan checks that the store has each ban that a client was told of, and law 8: a user whose charges
// all come back is never banned.
func (l *ledger) checkBan(a account, entries []entry) {
	wasTold := slices.ContainsFunc(entries, func(e entry) bool {
		return e.Outcome != nil && e.RetryAfter > loginBan/2 && !l.diedInOutage(e.process)
	})
	isBanned := !l.usage(a).BannedUntil.IsZero()
	switch {
	case entries[0].Billing == passed && (wasTold || isBanned):
		l.find(wrongBan, "%v never failed, and was banned", a)
	case wasTold && !isBanned:
		l.find(wrongBan, "%v was told of a ban that the store does not have", a)
	case isBanned:
		l.seen[sawBan]++
	}
}

// admissionsByJudge returns the admissions that the store made, and those of each process. Each of these
// groups must keep to the limit by itself, even in an outage.
func admissionsByJudge(entries []entry) map[string][]entry {
	groups := map[string][]entry{}
	for _, e := range entries {
		if !e.isAdmitted() {
			continue
		}
		name := fmt.Sprint("process ", e.process.cmd.Process.Pid)
		groups[name] = append(groups[name], e)
		if e.isByStore() {
			groups["the store"] = append(groups["the store"], e)
		}
	}
	return groups
}

// checkInFlight checks how many handlers ran at once, and that their units came back.
func (l *ledger) checkInFlight(a account, entries []entry) {
	for judge, admitted := range admissionsByJudge(entries) {
		most := 0
		for _, e := range admitted {
			running := 0
			for _, other := range admitted {
				if other.HandlerStart <= e.HandlerStart && e.HandlerStart < other.HandlerEnd {
					running++
				}
			}
			most = max(most, running)
		}
		if most > inFlightLimit {
			l.find(tooMany, "%v: %s let %d requests run at once", a, judge, most)
		}
	}
	var inDoubt int64
	for _, e := range entries {
		if l.isInDoubt(e) {
			inDoubt++
		}
	}
	if u := l.usage(a); u.Used+u.Pending > min(inDoubt, inFlightLimit) {
		l.find(extraCharge, "%v still has %d units in flight", a, u.Used+u.Pending)
	}
}

// checkOrphans checks that the units which killed servers had in flight come back when their leases end.
func (l *ledger) checkOrphans() {
	for key, killedAt := range l.orphans {
		if time.Since(killedAt) < remote.Lease+time.Second {
			continue
		}
		delete(l.orphans, key)
		l.seen[sawExpiredLeases]++
		if u := l.usage(account{"running", key}); u.Used+u.Pending > 0 {
			l.find(extraCharge, "%s has %d units in flight after their lease", key, u.Used+u.Pending)
		}
	}
}

// checkPace checks law 1 on a limit with a short window, in every stretch of time. A request counts for
// a stretch if that holds both its earliest turn and its handler's start, since its turn came between the two.
func (l *ledger) checkPace(a account, entries []entry) {
	for judge, admitted := range admissionsByJudge(entries) {
		if stretch, n := overrun(admitted, strings.TrimPrefix(a.limit, "paced-")); n > 0 {
			l.find(tooMany, "%v: %s admitted %d requests in %v", a, judge, n, time.Duration(stretch.until-stretch.from))
		}
	}
}

// overrun returns a stretch with more admissions than the algorithm allows, and their number, or else 0.
func overrun(admitted []entry, algorithm string) (span, int64) {
	slices.SortFunc(admitted, func(a, b entry) int { return cmp.Compare(a.HandlerStart, b.HandlerStart) })
	for _, first := range admitted {
		n := int64(0)
		for _, e := range admitted {
			if e.earliest() < first.earliest() {
				continue
			}
			n++
			if stretch := (span{first.earliest(), e.HandlerStart}); n > mostIn(stretch, algorithm) {
				return stretch, n
			}
		}
	}
	return span{}, 0
}

// mostIn returns the most that a paced limit can admit in a stretch of time.
func mostIn(s span, algorithm string) int64 {
	const window, clockError = int64(pacedWindow), int64(time.Millisecond)
	from, until := s.from-clockError, s.until+clockError
	switch algorithm {
	case "token_bucket":
		return pacedQuota + (until-from)*pacedQuota/window
	case "leaky_bucket":
		return 1 + (until-from)*pacedQuota/window
	case "sliding_log":
		return pacedQuota * (1 + (until-from)/window)
	}
	return pacedQuota * (1 + until/window - from/window)
}
