package policy

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

// router finds the routes of a request. Routers read odd paths differently and the application's
// is unknown, so it finds the route of every reading.
type router struct {
	all        http.ServeMux
	subtrees   http.ServeMux // the routes that match everything below a path
	fallback   *route
	hasHosts   bool
	depth      int // the most segments that a pattern has
	vocabulary vocabulary
}

func (rt *router) add(pattern string, r *route) error {
	err := handle(&rt.all, pattern, r)
	if err == nil && isSubtree(pattern) {
		err = handle(&rt.subtrees, pattern, r)
	}
	segments := strings.Split(pattern, "/")[1:]
	rt.vocabulary.learn(segments...)
	rt.depth = max(rt.depth, len(segments))
	rt.hasHosts = rt.hasHosts || pattern[0] != '/' && !strings.Contains(pattern, " /")
	return err
}

// matchAll returns the route of each reading of r, once.
func (rt *router) matchAll(r *http.Request) []*route {
	s := search{router: rt, probe: &http.Request{Method: r.Method, URL: new(url.URL)}}
	if !strings.HasPrefix(r.URL.Path, "/") {
		s.add(rt.fallback)
	}
	hosts := []string{r.Host}
	if rt.hasHosts {
		hosts = append(hosts, plainHost(r.Host))
	}
	// ServeMux decodes each segment. Where that matters, gorilla/mux decodes before it splits, and
	// chi does not decode.
	spellings := []string{r.URL.EscapedPath()}
	if r.URL.RawPath != "" {
		spellings = append(spellings, escape(r.URL.Path), escape(r.URL.RawPath))
	}
	spellings = slices.Compact(spellings)
	for _, s.probe.Host = range slices.Compact(hosts) {
		for _, sent := range spellings {
			sent = "/" + strings.TrimPrefix(sent, "/")
			cleaned := clean(sent)
			if s.read(cleaned); sent != cleaned {
				s.read(mask(sent))
			}
		}
	}
	return s.found
}

type search struct {
	*router
	probe *http.Request
	found []*route
}

// read adds the routes of an escaped path that ServeMux has no reason to clean.
func (s *search) read(escaped string) {
	r := s.try(&s.all, escaped)
	bare := strings.TrimSuffix(escaped, "/")
	switch {
	case r == nil: // some routers add a slash, as ServeMux would
		s.try(&s.all, bare+"/")
	case bare == escaped || bare == "" || s.try(&s.all, bare) != nil:
		return
	case strings.HasSuffix(r.pattern, "{$}"): // the slash belongs to the endpoint's name
		return
	}
	// Others go on to the subtree around the path.
	if parent, _ := path.Split(bare); s.try(&s.subtrees, parent) == nil {
		s.add(s.fallback)
	}
}

// try adds the route that mux finds. It returns nil for none, and for a redirect that adds a slash.
func (s *search) try(mux *http.ServeMux, escaped string) *route {
	s.probe.URL.RawPath = escaped
	s.probe.URL.Path, _ = url.PathUnescape(escaped) // net/url has escaped it
	h, _ := mux.Handler(s.probe)
	r, matched := h.(*route)
	if matched {
		s.add(r)
	}
	return r
}

func (s *search) add(r *route) {
	if !slices.Contains(s.found, r) {
		s.found = append(s.found, r)
	}
}

func escape(p string) string { return (&url.URL{Path: p}).EscapedPath() }

// clean is path.Clean that keeps a trailing slash.
func clean(p string) string {
	cleaned := path.Clean(p)
	if cleaned != "/" && strings.HasSuffix(p, "/") {
		return cleaned + "/"
	}
	return cleaned
}

// mask replaces the segments that cleaning would remove with one that only a wildcard matches.
func mask(escaped string) string {
	segments := strings.Split(escaped, "/")
	for i, segment := range segments {
		if segment == "." || segment == ".." || segment == "" && i > 0 && i < len(segments)-1 {
			segments[i] = "%00"
		}
	}
	return strings.Join(segments, "/")
}

// plainHost returns host in lower case and without a final dot. Any port stays.
func plainHost(host string) string {
	return strings.ToLower(strings.TrimSuffix(strings.Replace(host, ".:", ":", 1), "."))
}
