package header

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file merges a gateway's own rate-limit headers with those of its upstream.

// mergedFields are the headers of all dialects.
var mergedFields = [...]string{
	standardTrio.limit, standardTrio.remaining, standardTrio.reset,
	legacyTrio.limit, legacyTrio.remaining, legacyTrio.reset,
	policyField, stateField,
}

// Merger holds a gateway's own headers until the upstream has answered.
type Merger struct {
	own http.Header
	// These let Merge run again. They are the upstream's lines so far, and what Merge made of them.
	upstream, written [len(mergedFields)][]string
}

// SetAside moves the rate-limit headers out of h. It returns nil if there are none.
func SetAside(h http.Header) *Merger {
	var m *Merger
	for _, name := range mergedFields {
		if len(h[name]) == 0 {
			continue
		}
		if m == nil {
			m = &Merger{own: http.Header{}}
		}
		m.own[name] = h[name]
		delete(h, name)
	}
	return m
}

// Merge puts the gateway's headers back into h, which has those of an upstream's response with this status.
// It can be called again after more of the upstream's have been added.
func (m *Merger) Merge(h http.Header, status int, now time.Time) {
	for i, name := range mergedFields {
		lines, n := h[name], len(m.written[i])
		if len(lines) >= n && slices.Equal(lines[:n], m.written[i]) {
			lines = slices.Concat(m.upstream[i], lines[n:])
		}
		m.upstream[i] = lines
		setLines(h, name, lines)
	}
	newMerging(m.own, h, status, now).apply()
	for i, name := range mergedFields {
		m.written[i] = h[name]
	}
}

func setLines(h http.Header, name string, lines []string) {
	if len(lines) == 0 {
		delete(h, name)
	} else {
		h[name] = lines
	}
}

// merging is one response's headers, and what they say.
type merging struct {
	own, h http.Header

	// upstream is the upstream's tightest limit, if isKnown is set. Its Limit is 0 if it does not say.
	upstream       Limit
	isKnown        bool
	isTighter      bool          // than the gateway's tightest
	wait, toldWait time.Duration // after a refusal: the right one, and the upstream's
}

func newMerging(own, h http.Header, status int, now time.Time) *merging {
	ours, theirs := reportOf(own, http.StatusOK, now), reportOf(h, status, now)
	m := &merging{own: own, h: h, isKnown: theirs.Known}
	// The client measures a Unix time against the Date that it is sent, which is the upstream's.
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		now = date
	}
	l := &m.upstream
	l.Name, l.At = "upstream", now.UnixNano()
	l.Allowed, l.Remaining, l.ResetAfter = true, theirs.Remaining, theirs.ResetAfter
	if theirs.Known {
		l.Limit = quotaWith(h, theirs.Remaining, now)
	}
	// A 5xx with Retry-After tells of an outage, and not of a limit.
	if theirs.Refused && status < http.StatusInternalServerError {
		m.isKnown, m.wait, m.toldWait = true, theirs.RetryAfter, theirs.RetryAfter
		l.Remaining, l.ResetAfter = min(l.Remaining, ours.Remaining), theirs.RetryAfter
		if ours.Remaining == 0 { // Retrying is no use while the gateway's limit is still spent.
			m.wait = max(m.wait, ours.ResetAfter)
		}
		m.isTighter = m.wait == m.toldWait
	} else if theirs.Known {
		m.isTighter = l.Tighter(&algo.Decision{Allowed: true, Remaining: ours.Remaining, ResetAfter: ours.ResetAfter})
	}
	if l.ResetAfter == 0 {
		l.ResetAfter = algo.Never // The upstream names no time, so none is passed on.
	}
	return m
}

func reportOf(h http.Header, status int, now time.Time) Report {
	return Read(&http.Response{StatusCode: status, Header: h}, now)
}

// quotaWith returns the quota of the tightest limit in our own families, if it has so much remaining, or else 0.
func quotaWith(h http.Header, remaining int64, now time.Time) int64 {
	r := reader{header: h, now: now}
	r.readFamilies(ownFamilies)
	if !r.tightest.isKnown || r.tightest.remaining != remaining {
		return 0
	}
	quota, _ := r.sizeIn(r.tightest.family, r.tightest.position)
	return quota
}

func (m *merging) apply() {
	values := GetArena()
	defer values.Release()
	m.mergeTrio(&standardTrio, values, m.upstream.resetSeconds())
	m.mergeTrio(&legacyTrio, values, m.upstream.resetUnix())
	m.mergeStructured(values)
	if m.wait > m.toldWait || m.wait > 0 && len(m.h["Retry-After"]) != 1 {
		m.h["Retry-After"] = values.Number(ceilSeconds(m.wait))
	}
}

// mergeTrio makes the headers of t tell of the tighter limit. The reset is the upstream's, as t states it.
func (m *merging) mergeTrio(t *trio, values *Arena, reset int64) {
	names := [...]string{t.limit, t.remaining, t.reset}
	isRepeated := slices.ContainsFunc(names[:], func(name string) bool { return len(m.h[name]) > 1 })
	switch {
	case !m.isTighter: // This also drops a dialect that only the upstream has, which would promise too much.
		for _, name := range names {
			setLines(m.h, name, m.own[name])
		}
	case len(m.own[t.remaining]) > 0 || isRepeated:
		t.set(m.h, values, &m.upstream, reset)
		if m.upstream.Limit == 0 {
			delete(m.h, t.limit)
		}
	}
}

// mergeStructured lists the limits of both sides by name, if the gateway writes the structured fields.
func (m *merging) mergeStructured(values *Arena) {
	if len(m.own[stateField]) == 0 {
		for _, name := range [...]string{policyField, stateField} {
			if field := joined(m.h[name]); field != "" && m.isTighter {
				m.h[name] = values.Line(field)
			} else {
				delete(m.h, name)
			}
		}
		return
	}
	states, policies := namedItems(m.h[stateField]), namedItems(m.h[policyField])
	if len(states) == 0 && m.isKnown { // The upstream uses another dialect.
		translated := http.Header{}
		writeStructured(translated, values, []Limit{m.upstream})
		states, policies = namedItems(translated[stateField]), nil
		if m.upstream.Limit > 0 {
			policies = namedItems(translated[policyField])
		}
	}
	// The upstream keeps its names, because the body of its refusal may have them.
	taken := map[string]bool{}
	for _, item := range slices.Concat(states, policies) {
		taken[nameOf(item)] = true
	}
	ownStates, ownPolicies := namedItems(m.own[stateField]), namedItems(m.own[policyField])
	renamed := map[string]string{}
	for _, item := range ownStates {
		name, _ := item.Value.(string)
		free := freeName(name, func(name string) bool { return taken[strings.ToLower(name)] })
		taken[strings.ToLower(free)], renamed[name] = true, free
	}
	m.setList(stateField, rename(ownStates, renamed), states)
	m.setList(policyField, rename(ownPolicies, renamed), policies)
}

// namedItems returns the items of a field that have a name, which those of drafts before 8 do not.
func namedItems(lines []string) []httpsfv.Item {
	return slices.DeleteFunc(items(joined(lines)), func(item httpsfv.Item) bool { return nameOf(item) == "" })
}

func rename(list []httpsfv.Item, newNames map[string]string) []httpsfv.Item {
	for i := range list {
		if name, ok := list[i].Value.(string); ok && newNames[name] != "" {
			list[i].Value = newNames[name]
		}
	}
	return list
}

// setList sets a field to the items of both sides. If they cannot be written, it has only the gateway's.
func (m *merging) setList(name string, own, upstream []httpsfv.Item) {
	var list httpsfv.List
	for _, item := range slices.Concat(own, upstream) {
		list = append(list, item)
	}
	setLines(m.h, name, m.own[name])
	if field, err := httpsfv.Marshal(list); err == nil && len(own) > 0 {
		m.h[name] = []string{field}
	}
}
