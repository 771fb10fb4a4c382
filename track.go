package ratelimit

// This file feeds the tracker behind package admin's page. Unlike an observer, it sees the keys.

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/sysclock"
	"github.com/ratelimit/ratelimit/internal/track"
)

// track counts the outcomes of the decided ops, which takes no lock and reads no clock. Recording the request's
// clients does, so it happens only if a sampler picks the request.
func (x *exchange) track(rules []Rule, ops engine.Ops, err error) {
	t, dice := x.tracker, rand.Uint64()
	var decided, refusing *engine.Op
	for i := range ops {
		op := &ops[i]
		if !op.IsSet() {
			continue
		}
		if op.Err != nil || op.Outage != nil {
			x.trackFailure(&rules[i], op, dice)
		}
		outcome := x.afterWaiting(op, verdictOf(op))
		if err != nil || outcome == track.None {
			continue
		}
		decided = op
		if outcome == track.Refused {
			refusing = op
		}
		if counter := t.SamplersOf(op.Count).Counter(op.Count, op.At, outcome); counter != nil {
			counter.Add(dice)
		} else {
			t.AddOutcome(trackedLimit(&rules[i], op), op.At, outcome, dice)
		}
		if op.BanLeft > 0 {
			x.trackBan(&rules[i], op, dice)
		}
	}
	if decided != nil && !t.Requests.Skips(decided.At, dice) {
		x.trackClients(track.Heaviest, rules, ops, decided.At, t.Requests.Pick(decided.At))
	}
	if refusing == nil {
		return
	}
	if sampler := &t.SamplersOf(refusing.Count).RefusedRequests; !sampler.Skips(refusing.At, dice) {
		x.trackClients(track.MostRefused, rules, ops, refusing.At, sampler.Pick(refusing.At))
	}
}

// trackFailure reads the clock, since an op that has failed has no time.
func (x *exchange) trackFailure(rule *Rule, op *engine.Op, dice uint64) {
	if x.storeFailure(op) != nil {
		x.tracker.AddOutcome(trackedLimit(rule, op), sysclock.Now(), track.StoreFailed, dice)
	}
}

func (x *exchange) trackBan(rule *Rule, op *engine.Op, dice uint64) {
	samplers := x.tracker.SamplersOf(op.Count)
	sampler := &samplers.BannedRequests
	if startsBan(op) {
		sampler = &samplers.NewBans
	}
	if sampler.Skips(op.At, dice) {
		return
	}
	sampler.Pick(op.At) // A ban has no count, so the weight is not needed.
	sighting := track.Sighting{Limit: trackedLimit(rule, op), Key: op.GivenKey()}
	x.identify(&sighting, rule.Key)
	x.tracker.AddBan(&sighting, op.At, op.BanLeft)
}

func startsBan(op *engine.Op) bool {
	ban := op.Count.Ban
	return ban != nil && op.BanLeft >= time.Duration(ban.Burst)*time.Microsecond
}

// trackClients counts the request for the keys that belong on a list. The key that everyone shares says
// nothing about who is calling, so it counts only if there is no other.
func (x *exchange) trackClients(list track.List, rules []Rule, ops engine.Ops, at, weight int64) {
	sightings := make([]track.Sighting, 0, 4)
	for i := range ops {
		op := &ops[i]
		if op.IsSet() && (list == track.Heaviest || op.Blocks()) {
			sightings = append(sightings, track.Sighting{Limit: trackedLimit(&rules[i], op), Key: op.GivenKey()})
			x.identify(&sightings[len(sightings)-1], rules[i].Key)
		}
	}
	if len(sightings) > 1 && slices.ContainsFunc(sightings, func(s track.Sighting) bool { return !s.IsForAll }) {
		sightings = slices.DeleteFunc(sightings, func(s track.Sighting) bool { return s.IsForAll })
	}
	x.tracker.AddRequest(list, sightings, at, weight)
}

// trackDenial counts a request that was refused outside the middleware, under the key that is denied.
func (m *middleware) trackDenial(r *http.Request, name string, isOfCaller bool) {
	limit, now, dice := track.Limit{Name: name}, sysclock.Now(), rand.Uint64()
	m.tracker.AddOutcome(limit, now, track.Refused, dice)
	if m.tracker.Denials.Skips(now, dice) {
		return
	}
	weight := m.tracker.Denials.Pick(now)
	x := exchange{middleware: m, r: r}
	sighting := track.Sighting{Limit: limit, Key: x.address()}
	if isOfCaller {
		caller, err := x.keyOf(nil)
		x.endScope()
		if err == nil {
			sighting.Key = caller
		}
	}
	x.identify(&sighting, nil)
	for _, list := range []track.List{track.Heaviest, track.MostRefused} {
		m.tracker.AddRequest(list, []track.Sighting{sighting}, now, weight)
	}
}

func trackedLimit(rule *Rule, op *engine.Op) track.Limit {
	return track.Limit{Name: op.Name(), Count: op.Count, Limiter: rule.Limiter, DryRun: rule.DryRun}
}
