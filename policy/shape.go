package policy

// This file reduces a request to what decides its routes, so that those can be remembered.

import (
	"hash/maphash"
	"math/bits"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/ratelimit/ratelimit/internal/spelling"
)

// shape is a hash of a request's method, host and path. Requests with the same shape have the same
// routes. Segments that no pattern names all count as the same, so /items/7 and /items/8 have one shape.
//
// Two shapes collide with a chance of about 2⁻⁶⁴, and the secret seed keeps clients from improving on that.
type shape uint64

var seed = maphash.MakeSeed()

func hashOf(word string) uint64 { return maphash.String(seed, word) }

// These stand for a segment that no pattern names, without and with an extension, and for all the
// segments that are deeper than any pattern. No segment has a slash, so none has one of these hashes.
var otherWord, otherDottedWord, deeperWords = hashOf("/other"), hashOf("/dotted"), hashOf("/deeper")

// then returns s with one more hash. The order counts.
func (s shape) then(hash uint64) shape {
	const oddMultiplier = 0x9e3779b97f4a7c15
	return shape(bits.RotateLeft64(uint64(s)*oddMultiplier, 32) + hash)
}

// shapeOf returns the shape of r, or false if r has to be matched afresh.
func (rt *router) shapeOf(r *http.Request) (shape, bool) {
	rest, hasMore := strings.CutPrefix(r.URL.Path, "/")
	if !hasMore || r.URL.RawPath != "" && rt.vocabulary.escapesMatter(r.URL) {
		return 0, false
	}
	s := shape(hashOf(r.Method))
	if rt.extent.HasHosts {
		s = s.then(hashOf(r.Host))
	}
	for depth := 0; hasMore; depth++ {
		if depth == rt.extent.Depth+1 && isPlain(r.URL.Path) {
			return s.then(deeperWords), true
		}
		var segment string
		segment, rest, hasMore = strings.Cut(rest, "/")
		s = s.then(rt.vocabulary.hashFor(segment))
	}
	return s, true
}

// isPlain reports whether every reading of p has the same segments, apart from the last one's extension.
func isPlain(p string) bool {
	return !strings.Contains(p, "/.") && !strings.Contains(p, "//") && !strings.HasSuffix(p, "/")
}

// vocabulary has the hashes of the segments that mean something to a pattern, or to the cleaning of a path.
type vocabulary map[uint64]bool

func newVocabulary() vocabulary {
	v := make(vocabulary)
	v.learn("", ".", "..")
	return v
}

func (v vocabulary) learn(words ...string) {
	for _, word := range words {
		if unescaped, err := url.PathUnescape(word); err == nil {
			word = unescaped
		}
		v[hashOf(word)] = true
	}
}

// hashFor returns what stands for a segment in a shape. A known word keeps its own hash, and so does
// one with extensions, such as login.json.
func (v vocabulary) hashFor(segment string) uint64 {
	hash := hashOf(segment)
	if v[hash] {
		return hash
	}
	if strings.IndexByte(segment, '.') < 0 {
		return otherWord
	}
	for range spelling.MaxExtensions {
		segment = strings.TrimSuffix(segment, path.Ext(segment))
		if v[hashOf(segment)] {
			return hash
		}
	}
	return otherDottedWord
}

func (v vocabulary) isOther(segment string) bool {
	hash := v.hashFor(segment)
	return hash == otherWord || hash == otherDottedWord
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
