package policy

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// namedKeys returns the keys that a file may name, by folded name. That of the caller is nil, as it
// is the middleware's key.
func namedKeys(config Config) (map[string]ratelimit.KeyFunc, error) {
	keys := map[string]ratelimit.KeyFunc{"caller": nil, "address": ratelimit.KeyByIP(), "all": ratelimit.KeyForAll}
	for name, key := range config.Keys {
		if _, taken := keys[fold(name)]; taken {
			return nil, fmt.Errorf("policy: the name of key %q is taken", name)
		}
		if key == nil {
			return nil, fmt.Errorf("policy: key %q is nil", name)
		}
		keys[fold(name)] = key
	}
	return keys, nil
}

// decodeKey returns the key that v names or joins, and whether it is the same for everyone.
func (c *compiler) decodeKey(v value) (key ratelimit.KeyFunc, shared bool) {
	if !v.present() {
		return nil, false
	}
	names := append([]string{"caller", "address", "all"}, slices.Sorted(maps.Keys(c.config.Keys))...)
	items := v.items()
	parts := make([]ratelimit.KeyFunc, len(items))
	for i, item := range items {
		name := item.word("a key", names...)
		if name == "caller" && c.config.Caller == nil {
			item.fail("the application supplies no caller: expected another key")
		}
		switch parts[i] = c.policy.keys[fold(name)]; {
		case name == "caller" && len(items) > 1:
			parts[i] = c.config.Caller
		case name == "address" && (len(items) > 1 || c.config.Caller == nil && !c.policy.inCode.HasKey):
			parts[i] = nil // There it means the same, and is quicker.
		}
	}
	switch len(parts) {
	case 0:
		v.fail("expected at least one key")
	case 1:
		return parts[0], items[0].is("all")
	}
	return ratelimit.JoinKeys(parts...), false
}

// callerOf returns "" where the application's function fails. The limits keyed by it report that.
func (t *table) callerOf(r *http.Request) string {
	if caller, err := t.config.Caller(r); err == nil {
		return caller
	}
	return ""
}
