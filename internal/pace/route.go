package pace

// This file learns which of a host's quotas a request counts against, where the responses name them.

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// Target is what a request is sent to, and by whom.
type Target struct {
	// Host and Group are hashes. Each group has its own quotas, and belongs to one host.
	Host, Group  uint64
	Method, Path string

	ownGroup uint64 // is Group with nothing pooled
	shape    shape  // is worked out when it is first needed
}

var seed = maphash.MakeSeed()

// Hash returns a hash of text that follows another hash, or 0. It differs from process to process.
func Hash(before uint64, text string) uint64 {
	const oddMultiplier = 0x9e3779b97f4a7c15 // It makes the order count, and the seed does the rest.
	return (before^before>>32)*oddMultiplier + maphash.String(seed, text)
}

// shape is the hashes of a request's path. For GET /api/v10/channels/12/messages/34 they stand for:
type shape struct {
	section uint64 // channels
	owner   uint64 // channels/12
	route   uint64 // GET channels/*/messages/*
}

// maxSegments bounds the work that a long path can cause.
const maxSegments = 12

// prepareShape works out the shape, which is best done before the table is locked.
func (t *Target) prepareShape() {
	if t.shape == (shape{}) {
		t.shape = shapeOf(t)
	}
}

func shapeOf(t *Target) (s shape) {
	s.section, s.route = t.Host, Hash(t.Host, t.Method)
	depth := 0
	for segment := range strings.SplitSeq(t.Path, "/") {
		if segment == "" || depth == 0 && isMountPoint(segment) {
			continue
		}
		depth++
		switch depth {
		case 1:
			s.section = Hash(t.Host, segment)
		case 2:
			s.owner = Hash(s.section, segment)
		case maxSegments:
			return s
		}
		if isNumber(segment) {
			segment = "*"
		}
		s.route = Hash(s.route, segment)
	}
	return s
}

// isMountPoint reports whether a leading segment is one that all of an API's paths share.
func isMountPoint(segment string) bool {
	return segment == "api" || segment == "rest" || segment[0] == 'v' && isNumber(segment[1:])
}

func isNumber(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(c rune) bool { return c < '0' || c > '9' })
}

// resource is a quota that responses name.
type resource struct {
	name       uint64
	isPerOwner bool
}

// idFor returns the ID of the pace that a group has for r.
func (r resource) idFor(group uint64, s shape) uint64 {
	if r.isPerOwner {
		return group + r.name + s.owner
	}
	return group + r.name
}

// sectionGuess is the resource of a section's last answer. To hold a request back for a quota that it
// does not use is worse than to send it, so the guess counts only once two routes have agreed on it.
type sectionGuess struct {
	resource
	route       uint64
	isConfirmed bool
}

// maxEntries bounds each map that is filled with put.
const maxEntries = 1 << 12

// router maps the shapes of requests to resources. All groups of a host share what it learns.
type router struct {
	isInUse   atomic.Bool // It may be read without the lock.
	byRoute   map[uint64]resource
	bySection map[uint64]sectionGuess
}

// guess returns the ID of the pace for a request. That is the group's own if no resource is known.
func (r *router) guess(t *Target) uint64 {
	if r.byRoute == nil {
		return t.Group
	}
	t.prepareShape()
	s := t.shape
	if known, ok := r.byRoute[s.route]; ok {
		return known.idFor(t.Group, s)
	}
	if guess := r.bySection[s.section]; guess.isConfirmed {
		return guess.idFor(t.Group, s)
	}
	return t.Group
}

// learn takes in the resource that an answer names for a target whose shape is prepared, and returns the ID of its pace.
func (r *router) learn(t *Target, answer *Answer) uint64 {
	s, named := t.shape, resource{Hash(0, answer.Resource), answer.IsPerRoute}
	if r.byRoute == nil {
		r.byRoute, r.bySection = make(map[uint64]resource), make(map[uint64]sectionGuess)
		r.isInUse.Store(true)
	}
	put(r.byRoute, s.route, named)
	if !answer.IsPerRoute {
		last := r.bySection[s.section]
		agrees := last.resource == named && (last.isConfirmed || last.route != s.route)
		put(r.bySection, s.section, sectionGuess{named, s.route, agrees})
	}
	return named.idFor(t.Group, s)
}

// put sets a key, and if m is then too large drops another at random.
func put[V comparable](m map[uint64]V, key uint64, value V) {
	if old, ok := m[key]; ok && old == value { // This is the usual case, and a write costs more.
		return
	}
	m[key] = value
	if len(m) <= maxEntries {
		return
	}
	for other := range m {
		if other != key {
			delete(m, other)
			return
		}
	}
}
