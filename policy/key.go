package policy

// This file turns a limit's key field into a key function.

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// The keys that every file may name.
const (
	callerKey  = "caller"
	addressKey = "address"
	allKey     = "all"
)

var builtInKeys = []string{callerKey, addressKey, allKey}

// namedKeys returns the keys that a file may name, by folded name. That of the caller is nil, as it
// is the middleware's key.
func namedKeys(config Config) (map[string]ratelimit.KeyFunc, error) {
	keys := map[string]ratelimit.KeyFunc{callerKey: nil, addressKey: ratelimit.KeyByIP(), allKey: ratelimit.KeyForAll}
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

// hasCallers reports whether the middleware's key is other than the address.
func (p *Policy) hasCallers() bool { return p.config.Caller != nil || p.inCode.HasKey }

// decodeKey returns the key that v names or joins, and the names of its parts.
func (c *compiler) decodeKey(v value) (key ratelimit.KeyFunc, partNames []string) {
	switch {
	case !v.present() && c.policy.hasCallers():
		return nil, []string{callerKey}
	case !v.present():
		return nil, []string{addressKey}
	}
	c.policy.learnKeys(v)
	names := slices.Concat(builtInKeys, slices.Sorted(maps.Keys(c.config.Keys)))
	items := v.items()
	parts := make([]ratelimit.KeyFunc, len(items))
	for i, item := range items {
		name := item.word("a key that is built in or in Config.Keys", names...)
		partNames = append(partNames, name)
		if name == callerKey && c.config.Caller == nil {
			item.fail("the application supplies no caller: expected another key")
		}
		parts[i] = c.policy.keys[fold(name)]
		switch {
		case name == callerKey && len(items) > 1:
			parts[i] = c.config.Caller
		case name == addressKey && (len(items) > 1 || !c.policy.hasCallers()):
			parts[i] = nil // Here nil also means the address, and is faster.
		}
	}
	switch len(parts) {
	case 0:
		v.fail("expected at least one key")
	case 1:
		return parts[0], partNames
	}
	return ratelimit.JoinKeys(parts...), partNames
}
