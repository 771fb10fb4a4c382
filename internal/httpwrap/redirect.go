package httpwrap

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// This file recognises a redirect back to the request's own path, which is how a login form often reports a failure.

// IsRedirect reports whether a response with this status may send the client elsewhere.
func IsRedirect(status int) bool { return status/100 == 3 && status != http.StatusNotModified }

// RedirectsBack reports whether a response with this status and the headers of w redirects to the path of r.
// It ignores the host, which a proxy may have changed. A Location that cannot be parsed counts as a redirect
// back, because the client may have supplied part of it to get a free attempt.
func RedirectsBack(r *http.Request, status int, w http.ResponseWriter) bool {
	if !IsRedirect(status) {
		return false
	}
	lines := w.Header()["Location"]
	if len(lines) == 0 {
		return false
	}
	location := strings.TrimSpace(lines[0])
	if end := strings.IndexAny(location, "?#"); end >= 0 {
		location = location[:end]
	}
	target, err := url.Parse(location)
	if err != nil || leadsTo(target, r.URL) {
		return true
	}
	// Middleware such as http.StripPrefix changes the URL, and leaves RequestURI as the client sent it.
	sent, err := url.ParseRequestURI(r.RequestURI)
	return err == nil && leadsTo(target, sent)
}

// leadsTo reports whether target, resolved against the requested URL, has the same path as that URL.
func leadsTo(target, requested *url.URL) bool {
	to := clean(requested.ResolveReference(target).Path)
	// A path with ".." has three readings: that of a router that decodes it first, that of a router that cleans
	// it first, and that of a browser. Any of them counts. The second is skipped if it cannot be decoded.
	cleanedFirst, err := url.PathUnescape(clean(cmp.Or(requested.RawPath, requested.EscapedPath())))
	return spells(requested.Path, to) || err == nil && spells(cleanedFirst, to) ||
		spells(requested.ResolveReference(&url.URL{}).Path, to)
}

// spells reports whether some router would send requested to the handler of route, which is a clean path.
// Some routers ignore case, extra slashes and dots, a final extension, or parameters after a semicolon.
func spells(requested, route string) bool {
	requested = clean(requested)
	withoutParameters, _, _ := strings.Cut(requested, ";")
	withoutExtension := strings.TrimSuffix(requested, path.Ext(requested))
	return strings.EqualFold(route, requested) ||
		strings.EqualFold(route, clean(withoutParameters)) || strings.EqualFold(route, clean(withoutExtension))
}

func clean(urlPath string) string { return path.Clean("/" + urlPath) }
