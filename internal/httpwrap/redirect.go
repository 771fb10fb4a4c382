package httpwrap

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// This file recognises a redirect back to where a request was sent, which is how a form reports a failure.

// IsRedirect reports whether a response with this status may send the client elsewhere.
func IsRedirect(status int) bool { return status/100 == 3 && status != http.StatusNotModified }

// RedirectsBack reports whether a response with this status and the headers of w sends the client back to
// the path of r. It ignores the host, which a proxy may have changed. A Location that it cannot parse
// counts as leading back, because the client may have had a hand in it.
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

// leadsTo reports whether target, as a link on the page requested, has that page's path.
func leadsTo(target, requested *url.URL) bool {
	to := clean(requested.ResolveReference(target).Path)
	// A ".." means different things to a router that decodes the path first, to one that cleans it first,
	// and to a browser. A path that cannot be decoded has only the other two meanings.
	cleanedFirst, err := url.PathUnescape(clean(cmp.Or(requested.RawPath, requested.EscapedPath())))
	return spells(requested.Path, to) || err == nil && spells(cleanedFirst, to) ||
		spells(requested.ResolveReference(&url.URL{}).Path, to)
}

// spells reports whether a router may take requested to the handler of route, which is clean. Case, needless
// slashes and dots, and an extension or parameters at the end make no difference to some router.
func spells(requested, route string) bool {
	requested = clean(requested)
	withoutParameters, _, _ := strings.Cut(requested, ";")
	withoutExtension := strings.TrimSuffix(requested, path.Ext(requested))
	return strings.EqualFold(route, requested) ||
		strings.EqualFold(route, clean(withoutParameters)) || strings.EqualFold(route, clean(withoutExtension))
}

func clean(urlPath string) string { return path.Clean("/" + urlPath) }
