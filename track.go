package ratelimit

// This file feeds the tracker behind package admin's page. Unlike an observer, it sees the keys.

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/inspect"
	"github.com/ratelimit/ratelimit/internal/sysclock"
	"github.com/ratelimit/ratelimit/internal/track"
)

func init() {
	inspect.TrackOption = func(t *track.Tracker) any {
		return middlewareOption(func(m *middleware) { m.tracker = t })
	}
	inspect.SplitKey = splitKey
	inspect.LimitOf = limitOf
}

// track shows the decided ops to the samplers, and records what they pick. For a request that all of
// them skip, it takes no lock and reads no clock.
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
		samplers := t.SamplersOf(op.Count)
		if !samplers.Outcomes[outcome].Skips(op.At, dice) {
			x.trackOutcome(&rules[i], op, outcome, samplers.Outcomes[outcome].Pick(op.At))
		} else if op.BanLeft > 0 && startsBan(op) && !samplers.NewBans.Skips(op.At, dice) {
			samplers.NewBans.Pick(op.At)
			x.trackBan(&rules[i], op)
		}
	}
	if decided != nil && !t.Requests.Skips(decided.At, dice) {
		x.trackClients(track.Heaviest, rules, ops, t.Requests.Pick(decided.At))
	}
	if refusing == nil {
		return
	}
	if sampler := &t.SamplersOf(refusing.Count).RefusedRequests; !sampler.Skips(refusing.At, dice) {
		x.trackClients(track.MostRefused, rules, ops, sampler.Pick(refusing.At))
	}
}

func (x *exchange) trackOutcome(rule *Rule, op *engine.Op, outcome track.Outcome, weight int64) {
	x.tracker.AddOutcome(trackedLimit(rule, op), outcome, weight)
	if op.BanLeft > 0 {
		x.trackBan(rule, op)
	}
}

// trackFailure reads the clock, since an op that has failed has no time.
func (x *exchange) trackFailure(rule *Rule, op *engine.Op, dice uint64) {
	sampler, now := &x.tracker.SamplersOf(op.Count).Outcomes[track.StoreFailed], sysclock.Now()
	if x.storeFailure(op) != nil && !sampler.Skips(now, dice) {
		x.tracker.AddOutcome(trackedLimit(rule, op), track.StoreFailed, sampler.Pick(now))
	}
}

func (x *exchange) trackBan(rule *Rule, op *engine.Op) {
	x.tracker.AddBan(x.sighting(trackedLimit(rule, op), op.GivenKey()), op.BanLeft)
}

func startsBan(op *engine.Op) bool {
	ban := op.Count.Ban
	return ban != nil && op.BanLeft >= time.Duration(ban.Burst)*time.Microsecond
}

// trackClients counts the request for the keys that belong on a list. The key that everyone shares tells
// nothing of who is calling, so it counts only if there is no other.
func (x *exchange) trackClients(list track.List, rules []Rule, ops engine.Ops, weight int64) {
	own, shared := make([]track.Sighting, 0, 4), make([]track.Sighting, 0, 1)
	for i := range ops {
		op := &ops[i]
		if !op.IsSet() || list == track.MostRefused && !op.Blocks() {
			continue
		}
		sighting := x.sighting(trackedLimit(&rules[i], op), op.GivenKey())
		if sighting.Key == keyForAll {
			shared = append(shared, sighting)
		} else {
			own = append(own, sighting)
		}
	}
	if len(own) == 0 {
		own = shared
	}
	x.tracker.AddRequest(list, own, weight)
}

// trackDenial counts a request that was refused outside the middleware, under the middleware's key.
func (m *middleware) trackDenial(r *http.Request, name string) {
	now := sysclock.Now()
	if m.tracker.Denials.Skips(now, rand.Uint64()) {
		return
	}
	weight := m.tracker.Denials.Pick(now)
	x := exchange{middleware: m, r: r}
	key, err := x.keyOf(nil)
	x.endScope()
	if err != nil {
		key = x.address()
	}
	limit := track.Limit{Name: name}
	m.tracker.AddOutcome(limit, track.Refused, weight)
	for _, list := range []track.List{track.Heaviest, track.MostRefused} {
		m.tracker.AddRequest(list, []track.Sighting{x.sighting(limit, key)}, weight)
	}
}

func trackedLimit(rule *Rule, op *engine.Op) track.Limit {
	return track.Limit{Name: op.Name(), Count: op.Count, Limiter: rule.Limiter, DryRun: rule.DryRun}
}

// anonymous starts the key of a client for whom a key function has returned nothing.
var anonymous = withAddress("", "")

var keyForAll, _ = KeyForAll(nil) // It reads no request, and cannot fail.

// sighting takes an address for one client, whether it is the key or stands in for an empty one.
func (x *exchange) sighting(limit track.Limit, key string) track.Sighting {
	client := x.tracker.ClientNamed(strings.TrimPrefix(key, anonymous))
	return track.Sighting{Limit: limit, Client: client, Key: key, IsCaller: key == x.ownKey && !isReserved(key)}
}

func limitOf(ctx context.Context, limiter any) track.Limit {
	described := describe(limiter.(Limiter))
	op := engine.Op{Count: described.Count}
	if op.Count == nil {
		op, _ = described.Measure(ctx, keyForAll) // If that fails, nothing is known of what is inside.
	}
	return track.Limit{Name: op.Name(), Count: op.Count, Limiter: limiter}
}

// splitKey undoes withAddress and joinParts, for the keys that have an address. Any other is one value.
func splitKey(key string) inspect.KeyParts {
	if key == keyForAll {
		return inspect.KeyParts{IsForAll: true}
	}
	if isAddressKey(key) {
		return inspect.KeyParts{Address: key}
	}
	rest, hasAddress := strings.CutPrefix(key, addressSpace)
	end := strings.LastIndexByte(rest, 0)
	if !hasAddress || end < 0 || !isAddressKey(rest[end+1:]) {
		return inspect.KeyParts{Values: []string{key}}
	}
	parts := inspect.KeyParts{Address: rest[end+1:]}
	for joined := strings.TrimPrefix(rest[:end], addressSpace); joined != ""; {
		digits, after, _ := strings.Cut(joined, ":")
		length, err := strconv.Atoi(digits)
		if err != nil || length < 0 || length > len(after) { // A key function has returned a reserved key.
			after, length = joined, len(joined)
		}
		if length > 0 {
			parts.Values = append(parts.Values, after[:length])
		}
		joined = after[length:]
	}
	return parts
}

// isAddressKey reports whether ClientIP could have made key of some address.
func isAddressKey(key string) bool {
	if network, err := netip.ParsePrefix(key); err == nil {
		return key == ClientIP{IPv6Prefix: network.Bits()}.Key(network.Addr())
	}
	addr, _ := netip.ParseAddr(key) // An invalid address has a key too.
	return key == ClientIP{}.Key(addr)
}
