package ratelimit

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/keytext"
)

// This file lets key functions find the client's address, and joins their keys.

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

// JoinKeys combines keys, so that each combination has its own counter. KeyByIP(), a nil function and an
// empty key all stand for the client's address, as the middleware finds it.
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
		return keytext.Join(parts, address), nil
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
	case err != nil || address == "" || part != address && !keytext.IsJoinedWith(part, address):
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
	case keytext.WithAddress(blank, address) == part:
		return blank, nil
	}
	return part, nil
}
