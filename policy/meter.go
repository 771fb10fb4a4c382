package policy

// This file bounds the YAML parser's memory. The parser has no bound of its own, and takes hundreds
// of bytes for a value that one byte of the file can make.

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// marks are the characters that can start or end a token.
	marks = ",:?-[]{}&!*\"'#%"
	// The parser holds every token between brackets until it knows whether they are a key. So beyond
	// longBracket bytes, each mark there costs as much as bracketedCost values.
	longBracket   = 4 << 10
	bracketedCost = 7
	commentCost   = 4 // The parser keeps them all in one list.
	// maxValues is maxEntries in the parser's terms: an entry is at most a key and a value.
	maxValues = 2 * maxEntries
)

var (
	errLongBracket = fmt.Errorf("%w, counting more for those in a long bracket: "+
		"write it with a dash for each item, or check that the file is valid JSON", errTooLarge)
	errTagDirective = errors.New("expected no %TAG directive, since no value may have a tag")
)

// meter hands text to the parser until that could hold more than maxValues. It goes by punctuation
// alone, so it also counts what is quoted. It is the parser's yaml.LoaderLimitsPlugin too, which tells
// it where brackets open.
type meter struct {
	text string
	read int
	err  error

	values     int
	lastMark   byte
	inBrackets bool // It stays set until the parser next sees a deeper indentation.
	opened     int  // how much had been read when the outermost bracket opened
}

func (m *meter) Read(p []byte) (int, error) {
	if m.read == len(m.text) {
		return 0, io.EOF
	}
	n := copy(p, m.text[m.read:])
	for end := m.read + n; m.read < end; m.read++ {
		if m.isMark(m.read) {
			m.err = m.count(m.read)
		}
		if m.err != nil {
			return 0, m.err
		}
	}
	return n, nil
}

func (m *meter) isMark(i int) bool {
	c := m.text[i]
	if (c == '-' || c == ':') && m.isAlphanumeric(i-1) && m.isAlphanumeric(i+1) { // as in user-7 or 2001:db8
		return false
	}
	return strings.IndexByte(marks, c) >= 0 || c == '.' && m.mayStartLine(i) // Three dots end a document.
}

// mayStartLine allows for all of YAML's line breaks, some of which are not ASCII.
func (m *meter) mayStartLine(i int) bool { return i == 0 || m.text[i-1] < ' ' || m.text[i-1] > '~' }

func (m *meter) isAlphanumeric(i int) bool {
	if i < 0 || i == len(m.text) {
		return false
	}
	c := m.text[i]
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// count adds the most that the mark at i can cost.
func (m *meter) count(i int) error {
	mark, before := m.text[i], m.lastMark
	m.lastMark = mark
	tooMany := errTooLarge
	switch {
	case strings.HasPrefix(m.text[i:], "%TAG") && m.mayStartLine(i):
		return errTagDirective // The parser would copy its text into every tag.
	case m.inBrackets && i-m.opened > longBracket:
		m.values += bracketedCost
		tooMany = errLongBracket
	case mark == ':' && before == '{': // The brace has paid for this entry.
	case mark == ':' && before == ',', mark == '[', mark == '&':
		m.values++
	case mark == '#':
		m.values += commentCost
	case strings.IndexByte(",:?-{", mark) >= 0: // Each can start an entry.
		m.values += 2
	}
	if m.values > maxValues {
		return tooMany
	}
	return nil
}

// CheckDepth is called wherever a bracket opens or the indentation deepens.
func (m *meter) CheckDepth(depth int, at *yaml.DepthContext) error {
	m.inBrackets = at.Kind == yaml.DepthKindFlow
	if m.inBrackets && depth == 1 {
		m.opened = m.read
	}
	if depth > maxDepth {
		return errTooDeep
	}
	return nil
}

// CheckAlias allows all, as the parser leaves aliases as they are.
func (*meter) CheckAlias(int, int) error { return nil }
