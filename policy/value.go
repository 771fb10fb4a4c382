package policy

// This file reads typed values from the parsed file, with errors that name the line.

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// value is a node of a document, or the absence of an optional one, which decodes as zero.
type value struct {
	doc    *document
	node   *yaml.Node
	line   int
	secret bool // no message may show its text, or that of anything in it
}

// at returns the value of n, a node inside v. It follows an alias.
func (v value) at(n *yaml.Node) value {
	v.node, v.line = n, n.Line
	if n.Kind == yaml.AliasNode {
		v.node = n.Alias
	}
	return v
}

func (v value) present() bool   { return v.node != nil }
func (v value) isMapping() bool { return v.present() && v.node.Kind == yaml.MappingNode }
func (v value) isScalar() bool  { return v.present() && v.node.Kind == yaml.ScalarNode }
func (v value) isEmpty() bool   { return !v.present() || isNull(v.node) }

const nullTag = "!!null"

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == nullTag }

// is reports whether v is this word of the format.
func (v value) is(word string) bool { return v.isScalar() && fold(v.node.Value) == fold(word) }

func (v value) fail(format string, args ...any) { v.doc.fail(v.line, format, args...) }

func (v value) expected(what string) { v.fail("expected %s, found %s", what, v) }

// String describes v for a message.
func (v value) String() string {
	switch {
	case v.isEmpty():
		return "nothing"
	case v.isMapping():
		return "a mapping"
	case !v.isScalar():
		return "a list"
	case v.secret:
		return fmt.Sprintf("the text at column %d", v.node.Column)
	}
	return fmt.Sprintf("%.80q", v.node.Value)
}

// text returns a scalar as it was written, so that 007 stays 007.
func (v value) text(what string) string {
	if !v.present() || v.doc.err != nil {
		return ""
	}
	if !v.isScalar() || v.isEmpty() || strings.TrimSpace(v.node.Value) == "" {
		v.expected(what)
		return ""
	}
	return v.node.Value
}

// parsed returns what parse makes of a scalar. Its errors must not quote the text.
func parsed[T any](v value, what string, parse func(string) (T, error)) (result T) {
	if text := v.text(what); text != "" {
		v.countAs(max(len(text)-freeBytes, 0) / bytesInEntry)
		var err error
		result, err = parse(text)
		if err != nil {
			v.fail("expected %s, found %s: %v", what, v, err)
		}
	}
	return result
}

func (v value) duration() time.Duration { return parsed(v, "a time such as 30s or 1h", parseDuration) }

func (v value) number(least, most int64) int64 {
	n := parsed(v, "a whole number", parseNumber)
	if v.present() && (n < least || n > most) {
		v.expected(fmt.Sprintf("a number from %d to %d", least, most))
	}
	return n
}

var exponentPattern = regexp.MustCompile(`^\d(\.\d+)?[eE]\+?\d\d?$`)

// parseNumber is parseCount that also reads 1e+06, as programs write a million that they hold as a float.
func parseNumber(text string) (int64, error) {
	if exponentPattern.MatchString(text) {
		n, _ := strconv.ParseFloat(text, 64) // The pattern leaves it nothing to refuse.
		text = strconv.FormatFloat(n, 'f', -1, 64)
	}
	return parseCount(text)
}

func (v value) flag() bool {
	yes := v.is("true") || v.is("yes") || v.is("on")
	if v.present() && !yes && !v.is("false") && !v.is("no") && !v.is("off") {
		v.expected("true or false")
	}
	return yes
}

// word returns the one of words that v is.
func (v value) word(what string, words ...string) string {
	if v.isScalar() {
		written := fold(v.node.Value)
		if i := slices.IndexFunc(words, func(word string) bool { return fold(word) == written }); i >= 0 {
			return words[i]
		}
	}
	if v.present() {
		v.expected(fmt.Sprintf("%s (%s)", what, strings.Join(words, ", ")))
	}
	return ""
}

// items returns the items of a list. Anything else is a list of one.
func (v value) items() []value { return slices.Collect(v.eachItem) }

// eachItem yields what items returns, for lists that can be long.
func (v value) eachItem(yield func(value) bool) {
	switch {
	case v.isEmpty():
	case v.node.Kind != yaml.SequenceNode:
		yield(v)
	default:
		for _, n := range v.node.Content {
			if v.doc.err != nil || !yield(v.at(n)) {
				return
			}
		}
	}
}

// entry is a value of a mapping, with the key that it stands under.
type entry struct {
	key, value value
}

// afterComma is what YAML takes for a key in {rate: 1,000/minute}.
var afterComma = regexp.MustCompile(`^\d`)

// entries yields a mapping's entries, each with what name makes of its key, until there is an error.
func (v value) entries(what string, name func(key value) string) iter.Seq2[string, entry] {
	return func(yield func(string, entry) bool) {
		if v.isEmpty() {
			return
		}
		if !v.isMapping() {
			v.expected(what)
			return
		}
		lines := make(map[string]int)
		for pair := range slices.Chunk(v.node.Content, 2) {
			e := entry{v.at(pair[0]), v.at(pair[1])}
			if e.value.isEmpty() && v.node.Style&yaml.FlowStyle != 0 && afterComma.MatchString(e.key.node.Value) {
				e.key.fail("a comma splits the number before %s: %v", e.key, errSeparator)
			}
			n := name(e.key)
			if first, repeated := lines[n]; repeated {
				e.key.fail("%s is repeated from line %d: expected it only once", e.key, first)
			}
			lines[n] = e.key.line
			if v.doc.err != nil || !yield(n, e) {
				return
			}
		}
	}
}

// fields holds a mapping's values by name. One that was left out, or is null, is absent.
type fields map[string]value

func (v value) fields(names ...string) fields {
	found := make(fields)
	found.read(v, names...)
	return found
}

// read replaces f's contents with the fields of v.
func (f fields) read(v value, names ...string) {
	clear(f)
	if !v.isEmpty() && !v.isMapping() {
		v.expected("a mapping of " + strings.Join(names, ", "))
	}
	known := func(key value) string { return key.word("a field", names...) }
	for name, e := range v.entries("a mapping", known) {
		// Programs write null for a field that is not set. A blank is more likely a mistake, so it stays present.
		if e.value.isEmpty() && e.value.node.Value != "" {
			e.value.node = nil
		}
		f[name] = e.value
	}
}

// fieldsOr is fields for a mapping that may be shortened to the value of its first field.
func (v value) fieldsOr(names ...string) fields {
	if !v.isMapping() {
		return fields{names[0]: v}
	}
	return v.fields(names...)
}

// require returns the field of parent that must not be left out.
func (f fields) require(parent value, name string) value {
	v, isWritten := f[name]
	switch {
	case !isWritten:
		parent.fail("expected the field %s here", name)
	case !v.present():
		v.node = &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag}
	}
	return v
}

// forbid fails if any of the fields is there.
func (f fields) forbid(beside string, names ...string) {
	for _, name := range names {
		if f[name].present() {
			f[name].fail("%s does not go with %s: expected only one of them", name, beside)
		}
	}
}

// fold returns the same text for dry_run, dry-run, "Dry run" and dryRun.
func fold(word string) string {
	return strings.Map(func(c rune) rune {
		if c == '_' || c == '-' || c == ' ' {
			return -1
		}
		return c
	}, strings.ToLower(word))
}

const maxNameBytes = 64

var namePattern = regexp.MustCompile(fmt.Sprintf(`^[a-z0-9][a-z0-9 _.:+-]{0,%d}$`, maxNameBytes-1))

func canonicalName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// name returns the name of a limit or a plan.
func (v value) name() string {
	name := canonicalName(v.text("a name"))
	if v.present() && !namePattern.MatchString(name) {
		v.expected(fmt.Sprintf("a name of up to %d ASCII letters, digits, spaces and _.:+-", maxNameBytes))
	}
	return name
}
