package policy

// This file reads valid JSON into the same nodes as YAML.

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
)

type jsonReader struct {
	doc     *document
	text    string
	decoder *json.Decoder
	entries int

	offset, line, lineStart int // of the last token
}

func (d *document) parseJSON(text string) *yaml.Node {
	r := jsonReader{doc: d, text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
	r.decoder.UseNumber()
	return r.node(maxDepth)
}

// node reads the next value, which may nest so deep.
func (r *jsonReader) node(depth int) *yaml.Node {
	token := r.token()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Column: r.offset - r.lineStart + 1}
	switch {
	case r.entries > maxEntries:
		r.doc.fail(n.Line, "%v", errTooLarge)
	case depth == 0:
		r.doc.fail(n.Line, "%v", errTooDeep)
	case token == json.Delim('{'):
		n.Kind, n.Content = yaml.MappingNode, r.content(2, depth-1)
	case token == json.Delim('['):
		n.Kind, n.Content = yaml.SequenceNode, r.content(1, depth-1)
	case token == nil:
		n.Tag, n.Value = nullTag, "null"
	default:
		n.Value = fmt.Sprint(token)
	}
	return n
}

// content reads up to and including a closing bracket.
func (r *jsonReader) content(nodesInEntry, depth int) (nodes []*yaml.Node) {
	for r.doc.err == nil && r.decoder.More() {
		r.entries++
		for range nodesInEntry {
			nodes = append(nodes, r.node(depth))
		}
	}
	r.token()
	return nodes
}

// token reads the next token, and notes where it starts.
func (r *jsonReader) token() json.Token {
	rest := strings.TrimLeft(r.text[r.decoder.InputOffset():], " \t\r\n,:")
	for start := len(r.text) - len(rest); r.offset < start; r.offset++ {
		if r.text[r.offset] == '\n' {
			r.line, r.lineStart = r.line+1, r.offset+1
		}
	}
	token, err := r.decoder.Token()
	if err != nil {
		r.doc.fail(r.line, "not valid JSON")
	}
	return token
}
