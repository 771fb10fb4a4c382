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
	inspect.ClientName = clientName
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

// trackDenial counts a request that was refused outside the middleware, under the key that is denied.
func (m *middleware) trackDenial(r *http.Request, name string, isOfCaller bool) {
	now := sysclock.Now()
	if m.tracker.Denials.Skips(now, rand.Uint64()) {
		return
	}
	weight := m.tracker.Denials.Pick(now)
	x := exchange{middleware: m, r: r}
	key := x.address()
	if isOfCaller {
		caller, err := x.keyOf(nil)
		x.endScope()
		if err == nil {
			key = caller
		}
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

var keyForAll, _ = KeyForAll(nil) // It reads no request, and cannot fail.

func (x *exchange) sighting(limit track.Limit, key string) track.Sighting {
	client := x.tracker.ClientNamed(clientName(key))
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

// clientName takes an address for one client, whether it is the key or stands in for its empty parts.
func clientName(key string) string {
	joined, address, hasAddress := cutAddress(key)
	if hasAddress && strings.Count(joined, emptyPart)*len(emptyPart) == len(joined) {
		return address
	}
	return key
}

// emptyPart is how joinParts writes a part that is empty.
const emptyPart = "0:"

// cutAddress undoes withAddress, and drops the mark that joinParts puts on a reserved key.
func cutAddress(key string) (joined, address string, hasAddress bool) {
	rest, isMarked := strings.CutPrefix(key, addressSpace)
	end := strings.LastIndexByte(rest, 0)
	if !isMarked || end < 0 {
		return "", "", false
	}
	return strings.TrimPrefix(rest[:end], addressSpace), rest[end+1:], true
}

// splitKey finds the address in a key, and the values that were joined.
func splitKey(key string) (parts inspect.KeyParts) {
	if key == keyForAll {
		return inspect.KeyParts{IsForAll: true}
	}
	joined, address, hasAddress := cutAddress(key)
	if hasAddress && isAddressKey(address) {
		parts.Address = address
	} else {
		joined = key
	}
	for _, value := range splitParts(joined) {
		if parts.Address == "" && isAddressKey(value) {
			parts.Address = value
		} else if value != "" {
			parts.Values = append(parts.Values, value)
		}
	}
	return parts
}

// splitParts undoes joinParts. Text that is not a list of two or more parts is one part.
func splitParts(joined string) (parts []string) {
	for rest := joined; rest != ""; {
		digits, after, hasLength := strings.Cut(rest, ":")
		length, err := strconv.Atoi(digits)
		if !hasLength || err != nil || length < 0 || length > len(after) {
			return []string{joined}
		}
		parts, rest = append(parts, after[:length]), after[length:]
	}
	if len(parts) < 2 {
		return []string{joined}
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
