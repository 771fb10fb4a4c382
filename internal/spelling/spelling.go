// Package spelling knows how routers read a request's host and path differently from [http.ServeMux].
// Paths are escaped here, as [url.URL.EscapedPath] returns them.
package spelling

import (
	"errors"
	"iter"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
)

// MaxExtensions is how many extensions can be cut from a path: chi's URLFormat cuts one, and each of
// several nested routers may use it.
const MaxExtensions = 3

// Extent is how much of a request a set of patterns looks at. Leaving out the rest keeps a long path from
// costing its length for each of its readings.
type Extent struct {
	HasHosts bool
	Depth    int // the most segments that a pattern has
	width    int // the most bytes that a segment can have and still match a pattern's text
}

// Add extends e to a pattern.
func (e *Extent) Add(pattern string) {
	beforePath, _, _ := strings.Cut(pattern, "/")
	e.HasHosts = e.HasHosts || strings.TrimRight(beforePath, " \t") == beforePath && beforePath != ""
	e.Depth = max(e.Depth, strings.Count(pattern, "/"))
	e.width = max(e.width, len(pattern)*len("%XX"))
}

// Hosts returns host as sent, and then as its plain name. gorilla/mux cuts it at the first colon, where
// ServeMux cuts only a valid port.
func (e *Extent) Hosts(host string) []string {
	if !e.HasHosts {
		return []string{""}
	}
	name, _, _ := strings.Cut(host, ":")
	return slices.Compact([]string{host, strings.ToLower(strings.TrimSuffix(name, "."))})
}

// Paths returns each decoding of u's path, with a leading slash. ServeMux decodes each segment. Where
// that matters, gorilla/mux decodes before it splits, and chi does not decode.
func Paths(u *url.URL) []string {
	paths := []string{u.EscapedPath()}
	if u.RawPath != "" {
		paths = append(paths, escape(u.Path), escape(u.RawPath))
	}
	for i, p := range paths {
		paths[i] = "/" + strings.TrimPrefix(p, "/")
	}
	return slices.Compact(paths)
}

func escape(p string) string { return (&url.URL{Path: p}).EscapedPath() }

// Clean is path.Clean that keeps a trailing slash.
func Clean(p string) string {
	cleaned := path.Clean(p)
	if cleaned != "/" && strings.HasSuffix(p, "/") {
		return cleaned + "/"
	}
	return cleaned
}

// Mask returns p as ServeMux would have to see it to route it without cleaning. Only a wildcard matches
// what it puts for the segments that cleaning would remove, and for those that are too long to matter.
func (e *Extent) Mask(p string) string {
	const wildcardOnly = "%00"
	segments := strings.SplitN(p, "/", e.Depth+3) // The last holds all that is deeper than any pattern's parent.
	for i, segment := range segments {
		isInner := i > 0 && i < len(segments)-1
		if segment == "." || segment == ".." || segment == "" && isInner || len(segment) > e.width || i > e.Depth+1 {
			segments[i] = wildcardOnly
		}
	}
	return strings.Join(segments, "/")
}

// Trimmed yields p, and then what chi's StripSlashes and URLFormat can leave of it, in any order and in
// nested routers. Each result has lost one more extension, or all but one of its trailing slashes.
// It comes with the number of extensions that are cut.
func Trimmed(p string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for cuts := 0; yield(p, cuts); {
			bare := strings.TrimRight(p, "/")
			slashes := p[len(bare):]
			switch extension := path.Ext(bare); {
			case len(slashes) > 1:
				p = bare + "/"
			case extension != "" && cuts < MaxExtensions:
				p = strings.TrimSuffix(bare, extension) + slashes
				cuts++
			default:
				return
			}
		}
	}
}

// Others yields the hosts and paths that some router may route r by. It can repeat r's own.
func (e *Extent) Others(r *http.Request) iter.Seq2[string, string] {
	return func(yield func(host, path string) bool) {
		if p := r.URL.Path; !e.HasHosts && r.URL.RawPath == "" && p == path.Clean(p) && path.Ext(p) == "" {
			return
		}
		var paths []string
		for _, sent := range Paths(r.URL) {
			for _, p := range slices.Compact([]string{sent, Clean(sent)}) {
				for trimmed := range Trimmed(p) {
					paths = append(paths, e.Mask(trimmed), e.Mask(strings.TrimSuffix(trimmed, "/")))
				}
			}
		}
		paths = slices.Compact(paths)
		for _, host := range e.Hosts(r.Host) {
			for _, p := range paths {
				if !yield(host, p) {
					return
				}
			}
		}
	}
}

// Match returns what mux finds for a method, a host and an escaped path.
func Match(mux *http.ServeMux, method, host, escaped string) (h http.Handler, pattern string) {
	decoded, _ := url.PathUnescape(escaped) // net/url has escaped it.
	return mux.Handler(&http.Request{Method: method, Host: host, URL: &url.URL{Path: decoded, RawPath: escaped}})
}

// CheckPattern returns an error if ServeMux would take the method or the wildcards of pattern for plain
// text in this program, so that it could never match.
func CheckPattern(pattern string) error {
	if !strings.ContainsAny(pattern, " \t{") || readsWildcards() {
		return nil
	}
	return errors.New("ServeMux reads no methods or wildcards under GODEBUG=httpmuxgo121=1, so remove that setting")
}

// wildcards holds the result of readsWildcards. A sync.OnceValue would link ServeMux into every program.
var wildcards struct {
	once    sync.Once
	areRead bool
}

// readsWildcards asks a ServeMux, as the setting can also come from go.mod or a directive in the source.
func readsWildcards() bool {
	wildcards.once.Do(func() {
		mux := http.NewServeMux()
		mux.Handle("/{any}", http.NotFoundHandler())
		_, pattern := Match(mux, http.MethodGet, "", "/a")
		wildcards.areRead = pattern != ""
	})
	return wildcards.areRead
}
