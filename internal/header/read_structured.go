package header

// This file reads the dialects that are structured fields.

import (
	"strings"

	"github.com/dunglas/httpsfv"
)

// readStructured reads the RateLimit field: a dictionary in draft 7, and a list since draft 8.
func (r *reader) readStructured() {
	field := joined(r.header["Ratelimit"])
	if field == "" {
		return
	}
	if name, _, _ := strings.Cut(field, ";"); field[0] != '"' && strings.Contains(name, "=") {
		r.readDictionary(field)
		return
	}
	units := r.policyUnits()
	for _, limit := range items(field) {
		// Draft 12 calls a and w what earlier ones call r and t.
		for _, keys := range [...][2]string{{"r", "t"}, {"a", "w"}} {
			if remaining, ok := natural(limit.Params.Get(keys[0])); ok {
				reset := r.structuredReset(limit.Params.Get(keys[1]))
				r.consider(count{counts: units[nameOf(limit)], remaining: remaining, reset: reset})
			}
		}
	}
}

func (r *reader) readDictionary(field string) {
	dictionary, err := httpsfv.UnmarshalDictionary([]string{field})
	if err != nil {
		return
	}
	value := func(key string) (any, bool) {
		member, _ := dictionary.Get(key)
		item, ok := member.(httpsfv.Item)
		return item.Value, ok
	}
	if remaining, ok := natural(value("remaining")); ok {
		size, _ := natural(value("limit"))
		r.consider(count{remaining: remaining, reset: r.structuredReset(value("reset")), size: size})
	}
}

func (r *reader) structuredReset(value any, present bool) moment {
	seconds, _ := natural(value, present)
	return r.momentOf(number{whole: seconds})
}

// policyUnits returns the unit of each policy that does not count requests, by name.
func (r *reader) policyUnits() map[string]unit {
	field := joined(r.header["Ratelimit-Policy"])
	if !strings.Contains(field, "qu=") {
		return nil
	}
	units := make(map[string]unit)
	for _, policy := range items(field) {
		switch counts, _ := policy.Params.Get("qu"); counts {
		case "content-bytes":
			units[nameOf(policy)] = volume
		case "concurrent-requests":
			units[nameOf(policy)] = concurrency
		}
	}
	return units
}

// items returns the items of a list, or none if it is malformed.
func items(field string) []httpsfv.Item {
	list, _ := httpsfv.UnmarshalList([]string{field})
	found := make([]httpsfv.Item, 0, len(list))
	for _, member := range list {
		if item, ok := member.(httpsfv.Item); ok {
			found = append(found, item)
		}
	}
	return found
}

func nameOf(item httpsfv.Item) string {
	name, _ := item.Value.(string)
	if token, ok := item.Value.(httpsfv.Token); ok {
		name = string(token)
	}
	return strings.ToLower(name)
}

// natural returns value if it is present and an integer that is not negative.
func natural(value any, present bool) (int64, bool) {
	n, ok := value.(int64)
	return max(n, 0), present && ok && n >= 0
}
