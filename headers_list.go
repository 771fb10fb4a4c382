package ratelimit

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/arena"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// listed returns the indexes of the ops in force, with shown first.
func (q *request) listed(indexes []int, shown int) []int {
	indexes = append(indexes, shown)
	for i := range q.ops {
		if i != shown && !q.ops[i].Optional {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// policyOf returns the quota for a window of whole seconds, which is 0 if l has none that we know.
func policyOf(l Limiter, op *store.Op) (quota, seconds int64) {
	b := builtin(l)
	if b == nil || b.spec.Kind == algo.InFlight {
		return op.Limit, 0
	}
	quota, window := b.spec.Quota, b.spec.Window
	if b.spec.Calendar != nil {
		window = b.spec.WindowAt(op.At)
	}
	if !b.spec.Kind.IsBucket() {
		quota = op.Limit // less any headroom, which takes nothing from a bucket's rate
	}
	seconds = ceilSeconds(time.Duration(window))
	return wide.MulDiv(quota, seconds*int64(time.Second), window), seconds
}

// writeLists puts req's limits before those that h lists already if it leads, and else after.
func writeLists(h http.Header, values *arena.Arena, req *request, shown int, leads bool) {
	limits, remainings, resets := make([]byte, 0, 128), make([]byte, 0, 64), make([]byte, 0, 64)
	for _, i := range req.listed(make([]int, 0, 10), shown) {
		op := &req.ops[i]
		quota, seconds := policyOf(req.rules[i].Limiter, op)
		if limits = appendInteger(nextItem(limits), quota); seconds > 0 {
			limits = appendParameter(limits, ";w=", seconds)
		}
		remainings = appendInteger(nextItem(remainings), op.Remaining)
		resets = appendInteger(nextItem(resets), resetSeconds(op))
	}
	extend(h, standardTrio.limit, values.Bytes(limits), leads)
	extend(h, standardTrio.remaining, values.Bytes(remainings), leads)
	if resetSeconds(&req.ops[shown]) == noReset {
		delete(h, standardTrio.reset)
	} else {
		extend(h, standardTrio.reset, values.Bytes(resets), leads)
	}
}

// writeStructured writes the fields of draft-ietf-httpapi-ratelimit-headers. Draft 12 calls a and w
// what drafts 8 to 11 call r and t. Readers ignore unknown parameters, so an item has both pairs.
func writeStructured(h http.Header, values *arena.Arena, req *request, shown int) {
	const policyName, stateName = "Ratelimit-Policy", "Ratelimit"
	outer := strings.Join(h[stateName], ", ")
	policies, states := make([]byte, 0, 128), make([]byte, 0, 128)
	for _, i := range req.listed(make([]int, 0, 10), shown) {
		op, l := &req.ops[i], req.rules[i].Limiter
		name := labelOf(l).quoted
		for n := 2; namesItem(outer, name) || namesItem(states, name); n++ {
			name = strconv.Quote(labelOf(l).name + "-" + strconv.Itoa(n))
		}
		quota, seconds := policyOf(l, op)
		if policies = appendParameter(append(nextItem(policies), name...), ";q=", quota); seconds > 0 {
			policies = appendParameter(policies, ";w=", seconds)
		} else if builtin(l) != nil {
			policies = append(policies, `;qu="concurrent-requests"`...)
		}
		states = append(nextItem(states), name...)
		states = appendParameter(appendParameter(states, ";r=", op.Remaining), ";a=", op.Remaining)
		if reset := resetSeconds(op); reset != noReset {
			states = appendParameter(appendParameter(states, ";t=", reset), ";w=", reset)
		}
	}
	extend(h, policyName, values.Bytes(policies), false)
	extend(h, stateName, values.Bytes(states), false)
}

// namesItem reports whether field holds the quoted name. The draft compares names without case.
func namesItem[Text string | []byte](field Text, name string) bool {
	for end := len(name); end < len(field); end++ {
		if start := end - len(name); field[start] == '"' && field[end] == ';' && strings.EqualFold(string(field[start:end]), name) {
			return true
		}
	}
	return false
}

func nextItem(list []byte) []byte {
	if len(list) == 0 {
		return list
	}
	return append(list, ", "...)
}

func appendParameter(item []byte, key string, value int64) []byte {
	return appendInteger(append(item, key...), value)
}

func appendInteger(field []byte, value int64) []byte {
	const maxInteger = 999_999_999_999_999 // of RFC 9651
	return strconv.AppendInt(field, min(value, maxInteger), 10)
}

// extend sets a header to line, joined with what it holds already.
func extend(h http.Header, name string, line []string, leads bool) {
	if outer := strings.Join(h[name], ", "); outer != "" && leads {
		line[0] += ", " + outer
	} else if outer != "" {
		line[0] = outer + ", " + line[0]
	}
	h[name] = line
}
