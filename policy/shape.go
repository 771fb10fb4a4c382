package policy

import (
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/ratelimit/ratelimit/internal/spelling"
)

const (
	maxHostBytes = 260
	// These stand for every word that no pattern has, without and with an extension. 0 ends a shape.
	otherWord, otherDottedWord = 1, 2
)

// shape is a request as far as patterns can tell it from others. They compare its method and each
// segment of its path with their own words, so /items/7 and /items/8 have one shape and one route.
type shape struct {
	words [12]uint32 // the method, then the segments
	host  string     // if any pattern has one
}

// vocabulary numbers the words that the patterns, or the cleaning of a path, give a meaning.
type vocabulary map[string]uint32

func newVocabulary() vocabulary {
	v := make(vocabulary)
	v.learn("", ".", "..")
	v.learn(methods...)
	return v
}

func (v vocabulary) learn(words ...string) {
	for _, word := range words {
		if unescaped, err := url.PathUnescape(word); err == nil {
			word = unescaped
		}
		if v[word] == 0 {
			v[word] = otherDottedWord + 1 + uint32(len(v))
		}
	}
}

// shapeOf fills in s, or reports false if no shape says enough about r.
func (rt *router) shapeOf(r *http.Request, s *shape) bool {
	rest, more := strings.CutPrefix(r.URL.Path, "/")
	if rt.extent.HasHosts {
		s.host = r.Host
	}
	if !more || len(s.host) > maxHostBytes || r.URL.RawPath != "" && rt.vocabulary.escapesMatter(r.URL) {
		return false
	}
	s.words[0] = max(rt.vocabulary[r.Method], otherWord)
	for i := 1; more && i < len(s.words); i++ {
		var segment string
		segment, rest, more = strings.Cut(rest, "/")
		s.words[i] = rt.vocabulary.number(segment)
		if s.words[i] == 0 {
			return false
		}
	}
	// In a clean path, segments deeper than every pattern change nothing, unless they are all extension.
	return !more || rt.extent.Depth < len(s.words)-1 && r.URL.Path == path.Clean(r.URL.Path) && !strings.Contains(r.URL.Path, "/.")
}

// number returns what stands for a segment in a shape. That is 0 for a word with an extension, such as
// login.json, which could match several patterns.
func (v vocabulary) number(segment string) uint32 {
	if n := v[segment]; n != 0 {
		return n
	}
	if strings.IndexByte(segment, '.') < 0 {
		return otherWord
	}
	for range spelling.MaxExtensions {
		segment = strings.TrimSuffix(segment, path.Ext(segment))
		if v[segment] != 0 {
			return 0
		}
	}
	return otherDottedWord
}

func (v vocabulary) isOther(segment string) bool {
	n := v.number(segment)
	return n == otherWord || n == otherDottedWord
}

// escapesMatter reports whether u escapes a slash, or a segment that is a word in either spelling.
func (v vocabulary) escapesMatter(u *url.URL) bool {
	if strings.Count(u.RawPath, "/") != strings.Count(u.Path, "/") {
		return true
	}
	rest := u.Path
	for sent := range strings.SplitSeq(u.RawPath, "/") {
		var decoded string
		decoded, rest, _ = strings.Cut(rest, "/")
		if sent != decoded && (!v.isOther(sent) || !v.isOther(decoded)) {
			return true
		}
	}
	return false
}
