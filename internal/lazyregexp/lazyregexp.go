// Package lazyregexp has regular expressions that cost nothing in a program that does not use them.
//
// A package-level variable that is set by a call, even of sync.OnceValue, links package regexp into every
// program that imports it. A Pattern is plain data, so the linker drops it and the code that it needs.
package lazyregexp

import (
	"regexp"
	"sync"
)

// Pattern is a regular expression that is compiled at its first use. Source must be a valid constant.
type Pattern struct {
	Source string

	once     sync.Once
	compiled *regexp.Regexp
}

// Matches reports whether text contains a match.
func (p *Pattern) Matches(text string) bool {
	p.once.Do(func() { p.compiled = regexp.MustCompile(p.Source) })
	return p.compiled.MatchString(text)
}
