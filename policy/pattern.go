package policy

// This file reads the routes section, and checks each route's pattern.

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/ratelimit/ratelimit/internal/spelling"
)

const (
	maxRoutes = 10_000
	// maxSubtrees is lower because ServeMux compares each such pattern with every other pattern.
	maxSubtrees = 1_000
)

var (
	methods = strings.Fields("GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE QUERY PURGE " +
		"PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH")
	hostPattern     = regexp.MustCompile(`^(localhost|[a-z0-9_-]+(\.[a-z0-9_-]+)+)?$`)
	foreignWildcard = regexp.MustCompile(`\*|/:|/<`)
	conflictPattern = regexp.MustCompile(`conflicts with pattern (".*") \(registered at`)
)

// parsePattern evens out case and spacing. It rejects what ServeMux would take but never match,
// since the route's limits would be missing without a word.
func parsePattern(text string) (string, error) {
	method, target, hasMethod := strings.Cut(squeeze(text), " ")
	if !hasMethod {
		method, target = "", method
	}
	host, path, hasPath := strings.Cut(target, "/")
	method, host, path = strings.ToUpper(method), strings.ToLower(host), "/"+path
	switch {
	case hasMethod && !slices.Contains(methods, method):
		return "", fmt.Errorf("the method is one of %s, or left out", strings.Join(methods, " "))
	case !hasPath || !hostPattern.MatchString(host):
		return "", errors.New("the path starts with /, after any host name, which has no port")
	case foreignWildcard.MatchString(path):
		return "", errors.New("a wildcard is {name} for one segment, or a final / for all below")
	case strings.ContainsAny(path, " ?#") || strings.ContainsFunc(path, unicode.IsControl):
		return "", errors.New("a path has no space, query or fragment")
	case path != spelling.Clean(path):
		return "", errors.New("a path has no . or .. and no empty segment")
	}
	return strings.TrimSpace(method + " " + host + path), nil
}

func (c *compiler) decodeRoutes(v value) {
	pattern := func(key value) string { return parsed(key, "a route such as GET /items/{id}", parsePattern) }
	var crowd crowding
	for pattern, e := range v.entries("a mapping of routes to limits", pattern) {
		r := c.decodeRoute(pattern, e.key.line, e.value)
		c.routes = append(c.routes, r)
		e.key.countAs(crowd.add(r))
		if len(c.routes) > maxRoutes || crowd.subtrees > maxSubtrees {
			e.key.fail("expected at most %d routes, of which %d end in / or {name...}", maxRoutes, maxSubtrees)
		} else if err := spelling.CheckPattern(pattern); err != nil {
			e.key.fail("route %q could never match: %v", pattern, err)
		} else if err := c.router.add(pattern, r); err != nil {
			e.key.fail("%s", c.explain(pattern, err))
		}
	}
	// A miss costs ServeMux far more than a match. This fails only if the file has such a route.
	_ = c.router.add("/", c.router.fallback)
}

func segmentsOf(pattern string) []string {
	segments := strings.Split(strings.TrimSuffix(strings.TrimSuffix(pattern, "{$}"), "/"), "/")[1:]
	for i, segment := range segments {
		if strings.HasPrefix(segment, "{") {
			segments[i] = ""
		} else if decoded, err := url.PathUnescape(segment); err == nil {
			segments[i] = decoded
		}
	}
	return segments
}

func isSubtree(pattern string) bool {
	return strings.HasSuffix(pattern, "/") || strings.HasSuffix(pattern, "...}")
}

// explain puts the line of a conflicting route where ServeMux names a line of this package.
func (c *compiler) explain(pattern string, err error) string {
	if other := conflictPattern.FindStringSubmatch(err.Error()); other != nil {
		for _, r := range c.routes {
			if fmt.Sprintf("%q", r.pattern) == other[1] {
				_, why, _ := strings.Cut(err.Error(), "\n")
				return fmt.Sprintf("route %q conflicts with %q at line %d: expected one to be more specific. %s",
					pattern, r.pattern, r.line, squeeze(why))
			}
		}
	}
	return fmt.Sprintf("expected a ServeMux pattern: %v", err)
}

// handle is mux.Handle with an error for its panic.
func handle(mux *http.ServeMux, pattern string, r *route) (err error) {
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("%v", problem)
		}
	}()
	mux.Handle(pattern, r)
	return nil
}
