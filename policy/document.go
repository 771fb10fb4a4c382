package policy

// This file turns the bytes of a file into a tree of values.

import (
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// document is a file that is being decoded. It keeps the first error, so that decoding can go on
// with zero values and be checked once.
type document struct {
	path string
	err  error

	bytes, entries int // how much of maxFileBytes and maxEntries is spent
}

func (d *document) fail(line int, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%s:%d: %s", d.path, max(line, 1), fmt.Sprintf(format, args...))
	}
}

// parse returns the root of file, which is absent after an error.
func (d *document) parse(file string) value {
	if len(file) > maxFileBytes {
		d.err = fmt.Errorf("%s: the file is larger than %d MiB", d.path, maxFileBytes>>20)
		return value{doc: d}
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), file)
	var root *yaml.Node
	switch {
	case err != nil:
		d.fail(1, "expected text in UTF-8: %v", err)
	case utf8.ValidString(text) && json.Valid([]byte(text)): // The YAML parser refuses some valid JSON.
		root = d.parseJSON(text)
	default:
		root = d.parseYAML(text)
	}
	if d.err == nil {
		d.measure(root, maxDepth)
	}
	if d.err != nil {
		return value{doc: d}
	}
	return value{doc: d}.at(root)
}
