// Package forwarded reads the addresses that proxies write into a request, from the right. What
// stands further left may be the client's own invention, so it is never parsed unless asked for.
package forwarded

import "strings"

// maxHopBytes bounds the text of one hop. Real ones have under 400 bytes.
const maxHopBytes = 2048

// Hops walks the lines of one header from the nearest hop to the farthest.
type Hops struct {
	Lines   []string
	RFC7239 bool // the header is Forwarded, and not a plain list of addresses

	rest string // what is unread of the current line
}

// Next returns the next hop's address as it is written. It is empty at the end.
func (h *Hops) Next() string {
	for h.rest == "" {
		if len(h.Lines) == 0 {
			return ""
		}
		last := len(h.Lines) - 1
		h.rest, h.Lines = h.Lines[last], h.Lines[:last]
	}
	var hop string
	h.rest, hop = cutLast(h.rest, ',')
	if h.RFC7239 {
		hop = forParameter(hop)
	}
	return hop
}

// cutLast cuts s at its last separator outside quotes. An overlong last item gives nothing.
func cutLast(s string, separator byte) (before, item string) {
	quoted := false
	for i := len(s) - 1; i >= max(len(s)-maxHopBytes, 0); i-- {
		switch c := s[i]; {
		case c == separator && !quoted:
			return s[:i], strings.TrimSpace(s[i+1:])
		case c == '"' && (!quoted || i == 0 || s[i-1] != '\\'): // An opening quote follows "=".
			quoted = !quoted
		}
	}
	if len(s) > maxHopBytes {
		return "", ""
	}
	return "", strings.TrimSpace(s)
}

func forParameter(element string) string {
	for element != "" {
		var pair string
		element, pair = cutLast(element, ';')
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			node := strings.Trim(value, `"`)
			node, _, _ = strings.Cut(node, ":_") // an obfuscated port
			return node
		}
	}
	return ""
}
