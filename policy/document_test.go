package policy

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
)

func nodesIn(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += nodesIn(child)
	}
	return count
}

// FuzzMeter checks that the meter never counts fewer values than the parser makes.
func FuzzMeter(f *testing.F) {
	for _, seed := range []string{
		"? ? ?", "- - a", "a:\n  b:\n  - c", "{a, b: c, ? d}", "[a: b, ? c, {d}]", `{"a":1,"b":["c":2]}`, "{{a}: [b]}", "a:1: b-c",
		"[&a b, *a : c]",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m := &meter{text: text}
		_, err := io.Copy(io.Discard, m)
		var parsed yaml.Node
		if err == nil && yaml.Load([]byte(text), &parsed) == nil && len(parsed.Content) == 1 {
			require.LessOrEqual(t, nodesIn(parsed.Content[0]), 1+m.values)
		}
	})
}

// FuzzJSON checks that JSON gives the same nodes, on the same lines, as the YAML parser does where it can.
func FuzzJSON(f *testing.F) {
	f.Add("{\"a\": [1, 2.50,\n null, true],\n\n \"b\": {\"c\": \"null\"}}")
	f.Fuzz(func(t *testing.T, text string) {
		isYAMLBreak := func(c rune) bool { return c == '\r' || c >= utf8.RuneSelf }
		if !json.Valid([]byte(text)) || strings.ContainsFunc(text, isYAMLBreak) {
			return
		}
		var d document
		got, want := d.parseJSON(text), d.parseYAML(text)
		if d.err == nil {
			requireSameNodes(t, want, got)
		}
	})
}

func requireSameNodes(t *testing.T, want, got *yaml.Node) {
	summary := func(n *yaml.Node) []any { return []any{n.Kind, n.Value, isNull(n), n.Line, n.Column, len(n.Content)} }
	require.Equal(t, summary(want), summary(got))
	for i := range want.Content {
		requireSameNodes(t, want.Content[i], got.Content[i])
	}
}
