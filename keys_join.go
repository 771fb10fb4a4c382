package ratelimit

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// This file makes the keys that have the client's address in them. Their text is part of the stored
// format, because it is what a shared store hashes.

// keyScope is the context in which a middleware calls key functions. It is how KeyByIP() and JoinKeys
// learn how that middleware finds addresses, however a user has wrapped them.
type keyScope struct {
	context.Context
	client *ClientIP // If it is nil, the address is left blank.
}

type keyScopeKey struct{}

func (s *keyScope) Value(key any) any {
	if key == (keyScopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// enter returns a copy of r in the scope.
func (s *keyScope) enter(r *http.Request) *http.Request {
	s.Context = r.Context()
	return r.WithContext(s)
}

// leaveScope gives r what key functions have read from its copy, since a body can be read only once.
func leaveScope(r, scoped *http.Request) {
	if r.Body != nil && r.Body != http.NoBody {
		r.Body, r.Form, r.PostForm, r.MultipartForm = scoped.Body, scoped.Form, scoped.PostForm, scoped.MultipartForm
	}
}

// socketOnly finds addresses outside a scope.
var socketOnly ClientIP

// addressOf returns the key of r's client, as the middleware that is asking finds it.
func addressOf(r *http.Request) string {
	switch scope, _ := r.Context().Value(keyScopeKey{}).(*keyScope); {
	case scope == nil:
		return socketOnly.keyOf(r)
	case scope.client != nil:
		return scope.client.keyOf(r)
	}
	return ""
}

// addressSpace starts the keys that end in the client's address. Any other key that starts so gets
// the address added, so no client can reach another's keys in this space.
const addressSpace = "\x00address\x00"

// isReserved reports whether key must not be used without the client's address.
func isReserved(key string) bool { return key == "" || strings.HasPrefix(key, addressSpace) }

// withAddress adds the address to a reserved key. No address holds a NUL, so the parts stay apart.
func withAddress(key, address string) string { return addressSpace + key + "\x00" + address }

// isJoinedWith reports whether key is what JoinKeys makes for a client with the address.
func isJoinedWith(key, address string) bool {
	rest, ok := strings.CutSuffix(key, address)
	return ok && strings.HasPrefix(rest, addressSpace+addressSpace) && strings.HasSuffix(rest, "\x00")
}

// JoinKeys gives each combination of keys a count of its own. KeyByIP(), like a nil function or
// an empty key, stands for the client's address as the middleware finds it.
func JoinKeys(keys ...KeyFunc) KeyFunc {
	joined := make([]keyPart, len(keys))
	for i, key := range keys {
		joined[i].key = key
	}
	return func(r *http.Request) (string, error) {
		parts, address := make([]string, 0, 4), addressOf(r)
		for i := range joined {
			part, err := joined[i].read(r, address)
			if err != nil {
				return "", err
			}
			parts = append(parts, part)
		}
		return joinParts(parts, address), nil
	}
}

// keyPart is one of the functions of a JoinKeys.
type keyPart struct {
	key       KeyFunc
	isAddress atomic.Bool // It has been seen to return the middleware's address.
}

// read returns the part's key, with the client's address left blank: a joined key has that only once,
// at its end. To tell the address from a value that merely looks like it, it asks the function again.
func (p *keyPart) read(r *http.Request, address string) (string, error) {
	if p.key == nil {
		return "", nil
	}
	part, err := p.key(r)
	switch {
	case err != nil || address == "" || part != address && !isJoinedWith(part, address):
		return part, err
	case part == address && p.isAddress.Load():
		return "", nil
	}
	blank, failure := p.key(new(keyScope).enter(r))
	switch passesOn := failure == nil; {
	case !passesOn: // It needs a real address, so it does more than pass that on.
	case blank == "" && part == address:
		p.isAddress.Store(true)
		return "", nil
	case withAddress(blank, address) == part:
		return blank, nil
	}
	return part, nil
}

// joinParts puts each part's length before it, so that no two lists give one key. If a part is
// reserved, the key is too, and it gets the address unless that is blank.
func joinParts(parts []string, address string) string {
	needsAddress := slices.ContainsFunc(parts, isReserved)
	if len(parts) == 1 && (parts[0] == "" || address == "" || !needsAddress) {
		return parts[0]
	} else if len(parts) == 1 {
		return withAddress(parts[0], address)
	}
	joined := make([]byte, 0, 160)
	if needsAddress && address != "" {
		joined = append(joined, addressSpace...)
	}
	if needsAddress {
		joined = append(joined, addressSpace...)
	}
	for _, part := range parts {
		joined = append(append(strconv.AppendInt(joined, int64(len(part)), 10), ':'), part...)
	}
	if needsAddress && address != "" {
		joined = append(append(joined, 0), address...)
	}
	return string(joined)
}
