package header

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/wide"
)

// This file writes the dialects that list every limit.

// The structured fields, in canonical form.
const policyField, stateField = "Ratelimit-Policy", "Ratelimit"

// policy returns the quota for a window of whole seconds, which is 0 if l has none that we know.
func (l *Limit) policy() (quota, seconds int64) {
	if l.Size == nil || l.Held {
		return l.Limit, 0
	}
	quota, window := l.Size.Quota, l.Size.Window
	if l.Size.Calendar != nil {
		window = l.Size.WindowAt(l.At)
	}
	if !l.Size.Kind.IsBucket() {
		quota = l.Limit // less any headroom, which takes nothing from a bucket's rate
	}
	seconds = ceilSeconds(time.Duration(window))
	return wide.MulDiv(quota, seconds*int64(time.Second), window), seconds
}

// writeLists puts limits before those that h lists already if they lead, and else after.
func writeLists(h http.Header, values *Arena, limits []Limit, leads bool) {
	quotas, remainings, resets := make([]byte, 0, 128), make([]byte, 0, 64), make([]byte, 0, 64)
	for i := range limits {
		l := &limits[i]
		quota, seconds := l.policy()
		quotas = appendInteger(nextItem(quotas), quota)
		if seconds > 0 {
			quotas = appendParameter(quotas, ";w=", seconds)
		}
		remainings = appendInteger(nextItem(remainings), l.Remaining)
		resets = appendInteger(nextItem(resets), l.resetSeconds())
	}
	extend(h, standardTrio.limit, values.Bytes(quotas), leads)
	extend(h, standardTrio.remaining, values.Bytes(remainings), leads)
	if limits[0].resetSeconds() == noReset {
		delete(h, standardTrio.reset)
	} else {
		extend(h, standardTrio.reset, values.Bytes(resets), leads)
	}
}

// writeStructured writes the fields of draft-ietf-httpapi-ratelimit-headers. Draft 12 calls a and w
// what drafts 8 to 11 call r and t. Readers ignore unknown parameters, so an item has both pairs.
func writeStructured(h http.Header, values *Arena, limits []Limit) {
	NameApart(h, limits)
	policies, states, name := make([]byte, 0, 128), make([]byte, 0, 128), make([]byte, 0, 64)
	for i := range limits {
		l := &limits[i]
		name = AppendQuoted(name[:0], l.Name)
		quota, seconds := l.policy()
		policies = appendParameter(append(nextItem(policies), name...), ";q=", quota)
		if seconds > 0 {
			policies = appendParameter(policies, ";w=", seconds)
		} else if l.Held {
			policies = append(policies, `;qu="concurrent-requests"`...)
		}
		states = append(nextItem(states), name...)
		states = appendTwice(states, ";r=", ";a=", l.Remaining)
		if reset := l.resetSeconds(); reset != noReset {
			states = appendTwice(states, ";t=", ";w=", reset)
		}
	}
	extend(h, policyField, values.Bytes(policies), false)
	extend(h, stateField, values.Bytes(states), false)
}

// NameApart renames each of limits whose name an earlier one has, or one that h lists already.
func NameApart(h http.Header, limits []Limit) {
	var outer []byte
	if len(h) > 0 {
		outer = []byte(strings.Join(h[stateField], ", "))
	}
	quoted := make([]byte, 0, 64)
	for i := range limits {
		limits[i].Name = freeName(limits[i].Name, func(name string) bool {
			return slices.ContainsFunc(limits[:i], func(l Limit) bool { return strings.EqualFold(l.Name, name) }) ||
				len(outer) > 0 && namesItem(outer, AppendQuoted(quoted, name))
		})
	}
}

// freeName returns the first of name, name-2, name-3 and so on that is not taken.
func freeName(name string, isTaken func(string) bool) string {
	free := name
	for n := 2; isTaken(free); n++ {
		free = name + "-" + strconv.Itoa(n)
	}
	return free
}

// AppendQuoted appends a limit's name as a string. Printable ASCII is quoted alike in Go, JSON and
// RFC 9651.
func AppendQuoted(to []byte, name string) []byte {
	for i := range len(name) {
		if name[i] == '"' || name[i] == '\\' {
			return strconv.AppendQuote(to, name)
		}
	}
	return append(append(append(to, '"'), name...), '"')
}

// namesItem reports whether field holds the quoted name. The draft compares names without case.
func namesItem(field, name []byte) bool {
	for end := len(name); end < len(field); end++ {
		if start := end - len(name); field[start] == '"' && field[end] == ';' && bytes.EqualFold(field[start:end], name) {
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

// appendTwice appends one value under two keys.
func appendTwice(item []byte, key, otherKey string, value int64) []byte {
	start := len(item) + len(key)
	item = appendParameter(item, key, value)
	return append(append(item, otherKey...), item[start:]...)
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
