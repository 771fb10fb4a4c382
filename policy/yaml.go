package policy

// This file reads YAML, and explains its parser's errors.

import (
	"errors"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// version12 finds the directive of YAML 1.2. The parser reads that version, but lets a file name only 1.1.
var version12 = regexp.MustCompile(`(?:^|[\r\n])%YAML[ \t]+1\.2\s`)

// maxPreamble is how far into a file its directive may stand.
const maxPreamble = 16 << 10

// parseYAML returns the one document of text. Empty ones around it, as templates leave them, do not count.
func (d *document) parseYAML(text string) (root *yaml.Node) {
	if at := version12.FindStringIndex(text[:min(len(text), maxPreamble)]); at != nil {
		minor := at[1] - len("2\n")
		text = text[:minor] + "1" + text[minor+1:]
	}
	input := &meter{text: text}
	loader, err := yaml.NewLoader(input, yaml.WithPlugin(input))
	for err == nil && d.err == nil {
		var next yaml.Node
		err = loader.Load(&next)
		switch {
		case err != nil:
		case root == nil || isNull(root):
			root = next.Content[0]
		case !isNull(next.Content[0]):
			d.fail(next.Line, "a second document starts here: expected only one")
		}
	}
	switch {
	case input.err != nil:
		d.fail(lineAt(text, input.read), "%v", input.err)
	case err != nil && !errors.Is(err, io.EOF):
		d.failSyntax(text, err)
	case root == nil:
		d.fail(1, "the file is empty: expected version, limits and default")
	}
	return root
}

func lineAt(text string, offset int) int {
	return 1 + strings.Count(text[:min(offset, len(text))], "\n")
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
	case strings.Contains(syntax.Message, errTooDeep.Error()):
		d.fail(syntax.Mark.Line, "%v, which is the greatest depth", errTooDeep)
	case syntax.Stage == yaml.ReaderStage: // which knows no lines yet
		d.fail(lineAt(text, syntax.Mark.Index), "expected text in UTF-8: %s", syntax.Message)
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
