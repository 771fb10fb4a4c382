package policy

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// namedKeys returns the keys that a file may name, by folded name. That of the address is nil.
func namedKeys(config Config) (map[string]ratelimit.KeyFunc, error) {
	keys := map[string]ratelimit.KeyFunc{"caller": config.Caller, "address": nil, "all": ratelimit.KeyForAll}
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
		return c.config.Caller, false
	}
	names := append([]string{"caller", "address", "all"}, slices.Sorted(maps.Keys(c.config.Keys))...)
	items := v.items()
	parts := make([]ratelimit.KeyFunc, len(items))
	for i, item := range items {
		name := item.word("a key", names...)
		if name == "caller" && c.config.Caller == nil {
			item.fail("the application supplies no caller: expected another key")
		}
		parts[i] = c.policy.keys[fold(name)]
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
