package policy

// This file finds the routes that a request could reach, on whichever router.

import (
	"cmp"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/spelling"
)

// router finds the routes of a request. Routers read odd paths differently and the application's
// is unknown, so it finds the route of every reading.
type router struct {
	all        http.ServeMux
	subtrees   http.ServeMux // the routes that match everything below a path
	fallback   *route
	extent     spelling.Extent
	vocabulary vocabulary
}

func (rt *router) add(pattern string, r *route) error {
	err := handle(&rt.all, pattern, r)
	if err == nil && isSubtree(pattern) {
		err = handle(&rt.subtrees, pattern, r)
	}
	rt.vocabulary.learn(strings.Split(pattern, "/")[1:]...)
	rt.extent.Add(pattern)
	return err
}

// matchAll returns the route of each reading of r, without repeats.
func (rt *router) matchAll(r *http.Request) []*route {
	s := search{router: rt, method: r.Method}
	if !strings.HasPrefix(r.URL.Path, "/") {
		s.add(rt.fallback)
	}
	for _, sent := range spelling.Paths(r.URL) {
		cleaned := spelling.Clean(sent)
		for _, s.host = range rt.extent.Hosts(r.Host) {
			s.readTrimmed(cleaned)
			if sent != cleaned {
				s.readTrimmed(sent)
				s.readBelowPrefixes(sent)
			}
		}
	}
	return s.found
}

// search collects the routes of one request. Its paths are escaped.
type search struct {
	*router
	method, host string
	found        []*route
}

// empty returns a search for the same request that has found nothing yet.
func (s *search) empty() search { return search{router: s.router, method: s.method, host: s.host} }

// readTrimmed adds the routes of p, with and without its extension. A route that spells the extension
// out, as /robots.txt does, makes it part of the endpoint's name.
func (s *search) readTrimmed(p string) {
	for trimmed, cuts := range spelling.Trimmed(p) {
		masked, reading := s.extent.Mask(trimmed), s.empty()
		own := reading.read(masked)
		for _, r := range reading.found {
			if cuts < 2 || r != s.fallback { // Only a nested router cuts twice, and that has routes.
				s.add(r)
			}
		}
		if own.spellsOut(lastIndex(masked)) {
			return
		}
	}
}

// readBelowPrefixes adds the routes of p where a prefix is stripped before the rest is cleaned, so that
// ".." cannot climb out of it. Only routes below that prefix can be meant.
func (s *search) readBelowPrefixes(p string) {
	if !strings.Contains(p, "/..") {
		return
	}
	segments := strings.SplitN(p, "/", s.extent.Depth+1)
	for n := 1; n+1 < len(segments); n++ {
		prefix, rest := strings.Join(segments[:n+1], "/"), "/"+strings.Join(segments[n+1:], "/")
		below := s.empty()
		below.readTrimmed(prefix + spelling.Clean(rest))
		for _, r := range below.found {
			if len(r.segments) > n {
				s.add(r)
			}
		}
	}
}

// read adds the routes of a path that ServeMux has no reason to clean. It returns ServeMux's own, if any.
func (s *search) read(p string) *route {
	r := s.match(&s.all, p)
	s.add(r)
	bare := strings.TrimSuffix(p, "/")
	switch {
	case r == nil: // Some routers add a slash, as ServeMux would.
		s.add(s.match(&s.all, bare+"/"))
	case bare == "":
		return r
	case bare == p:
		s.readMounted(p, r)
		return r
	default:
		withoutSlash := s.match(&s.all, bare)
		s.add(withoutSlash)
		if withoutSlash != nil || strings.HasSuffix(r.pattern, "{$}") { // The slash belongs to the endpoint's name.
			return r
		}
	}
	// Others go on to the subtree around the path.
	parent, _ := path.Split(bare)
	s.add(cmp.Or(s.match(&s.subtrees, parent), s.fallback))
	return r
}

// readMounted adds the route of p with a slash, if that spells out a last segment that r does not.
// chi gives /admin to a router that is mounted there, where ServeMux prefers /{page}.
func (s *search) readMounted(p string, r *route) {
	if last := lastIndex(p); !r.spellsOut(last) {
		if mounted := s.match(&s.all, p+"/"); mounted.spellsOut(last) {
			s.add(mounted)
		}
	}
}

// match returns the route that mux finds. That is nil for none, and for a redirect that adds a slash.
func (s *search) match(mux *http.ServeMux, p string) *route {
	h, _ := spelling.Match(mux, s.method, s.host, p)
	r, _ := h.(*route)
	return r
}

func (s *search) add(r *route) {
	if r != nil && !slices.Contains(s.found, r) {
		s.found = append(s.found, r)
	}
}

// lastIndex returns the index of p's last segment, which is -1 for the root.
func lastIndex(p string) int { return strings.Count(strings.TrimSuffix(p, "/"), "/") - 1 }
