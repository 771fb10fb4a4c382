// Package forwarded reads the addresses that proxies write into a request, from the right. What
// stands further left may be the client's own invention, so it is never parsed unless asked for.
package forwarded

import (
	"net/netip"
	"strings"
)

// maxHopBytes bounds the text of one hop. Real ones have under 400 bytes.
const maxHopBytes = 2048

// Hops walks the lines of one header from the nearest hop to the farthest.
type Hops struct {
	Lines   []string
	RFC7239 bool // the header is Forwarded, and not a plain list of addresses

	rest string // what is unread of the current line
}

// Next returns the next address. It is invalid at the end, and at a hop that names none.
func (h *Hops) Next() netip.Addr {
	for h.rest == "" {
		if len(h.Lines) == 0 {
			return netip.Addr{}
		}
		last := len(h.Lines) - 1
		h.rest, h.Lines = h.Lines[last], h.Lines[:last]
	}
	var hop string
	if h.rest, hop = cutLast(h.rest, ','); h.RFC7239 {
		hop = forParameter(hop)
	}
	return ParseAddr(hop)
}

// cutLast cuts s at its last separator outside quotes. An overlong last item gives nothing.
func cutLast(s string, separator byte) (before, item string) {
	quoted := false
	for i := len(s) - 1; i >= 0; i-- {
		switch {
		case len(s)-i > maxHopBytes:
			return "", ""
		case s[i] == separator && !quoted:
			return s[:i], strings.TrimSpace(s[i+1:])
		case s[i] == '"' && (!quoted || i == 0 || s[i-1] != '\\'): // an opening quote follows "="
			quoted = !quoted
		}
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

// ParseAddr is ParseHost for an address with or without a port.
func ParseAddr(s string) netip.Addr { return ParseHost(Host(s)) }

// ParseHost returns the address without a zone or the mapping of IPv4 into IPv6. It is invalid if
// host is no address.
func ParseHost(host string) netip.Addr {
	addr, _ := netip.ParseAddr(host)
	if addr.Is6() {
		return addr.Unmap().WithZone("")
	}
	return addr
}

// Host returns s without its port and brackets. Unlike net.SplitHostPort, it takes an address
// that has no port, and without allocating an error.
func Host(s string) string {
	if bracketed, ok := strings.CutPrefix(s, "["); ok {
		host, _, _ := strings.Cut(bracketed, "]")
		return host
	}
	if i := strings.LastIndexByte(s, ':'); i >= 0 && strings.IndexByte(s[:i], ':') < 0 {
		return s[:i]
	}
	return s
}
