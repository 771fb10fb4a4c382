package policy

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	maxFileBytes = 8 << 20 // also with its aliases written out
	maxDepth     = 16
	// maxSeparators bounds the values before they are parsed, which takes hundreds of bytes for each.
	maxSeparators = 1_000_000
)

// document is a file that is being decoded. It keeps the first error, so that decoding can go on
// with zero values and be checked once.
type document struct {
	path string
	err  error
}

func (d *document) fail(line int, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%s:%d: %s", d.path, max(line, 1), fmt.Sprintf(format, args...))
	}
}

// parse returns the root of text, which is absent after an error.
func (d *document) parse(text string) value {
	if len(text) > maxFileBytes {
		d.err = fmt.Errorf("%s: the file is larger than %d MiB", d.path, maxFileBytes>>20)
	} else if strings.Count(text, "\n")+strings.Count(text, ",") > maxSeparators {
		d.err = fmt.Errorf("%s: the file has more than %d lines and commas", d.path, maxSeparators)
	}
	if d.err != nil {
		return value{doc: d}
	}
	var first, second yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&first); errors.Is(err, io.EOF) {
		d.fail(1, "the file is empty: expected version, limits and default")
	} else if err != nil {
		d.failSyntax(text, err)
	} else if err := decoder.Decode(&second); err == nil {
		d.fail(second.Line, "a second document starts here: expected only one")
	} else if !errors.Is(err, io.EOF) {
		d.failSyntax(text, err)
	}
	if d.err != nil || d.spend(first.Content[0], maxFileBytes, maxDepth) < 0 {
		return value{doc: d}
	}
	return value{doc: d}.at(first.Content[0])
}

// usualCauses explains the parser's messages that do not say what to change.
var usualCauses = map[string]string{
	"found character that cannot start any token": "indent with spaces, not tabs, " +
		"and quote text that starts with ` @ or %",
	"mapping values are not allowed in this context": "check the indentation, " +
		"and that a plain space follows each colon above",
}

func (d *document) failSyntax(text string, err error) {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	switch {
	case !ok:
		d.fail(1, "not valid YAML or JSON")
	case syntax.Stage == yaml.ReaderStage: // which knows no lines yet
		line := 1 + strings.Count(text[:min(syntax.Mark.Index, len(text))], "\n")
		d.fail(line, "expected text in UTF-8: %s", syntax.Message)
	case strings.Contains(syntax.Message, "anchor"): // the message would quote what may be a secret
		d.fail(syntax.Mark.Line, "expected an alias of an earlier anchor: quote text that starts with *")
	case usualCauses[syntax.Message] != "":
		d.fail(syntax.Mark.Line, "not valid YAML or JSON: %s: %s", syntax.Message, usualCauses[syntax.Message])
	case syntax.ContextMsg != "" && syntax.ContextMark.Line != syntax.Mark.Line:
		d.fail(syntax.Mark.Line, "not valid YAML or JSON: %s, %s from line %d",
			syntax.Message, syntax.ContextMsg, syntax.ContextMark.Line)
	default:
		d.fail(syntax.Mark.Line, "not valid YAML or JSON: %s", syntax.Message)
	}
}

// spend takes the size of n, with aliases written out, from budget. It fails if that ends below 0.
func (d *document) spend(n *yaml.Node, budget, depth int) int {
	line := n.Line
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	budget -= len(n.Value) + 1
	switch {
	case depth == 0:
		d.fail(line, "nested more than %d deep, or an alias contains itself", maxDepth)
	case budget < 0:
		d.fail(line, "with its aliases written out the file is larger than %d MiB", maxFileBytes>>20)
	case n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"):
		d.fail(line, "expected a value without a tag: quote text that starts with !")
	}
	for i := 0; i < len(n.Content) && d.err == nil; i++ {
		budget = d.spend(n.Content[i], budget, depth-1)
	}
	if d.err != nil {
		return -1
	}
	return budget
}
