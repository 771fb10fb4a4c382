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
	if h.rest, hop = cutLast(h.rest, ','); h.RFC7239 {
		hop = forParameter(hop)
	}
	return hop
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

// ParseAddr reads an address with or without a port, and returns it without a zone or the mapping
// of IPv4 into IPv6. It is invalid if s is no address.
func ParseAddr(s string) netip.Addr {
	// net.SplitHostPort would allocate an error for each address that has no port.
	if strings.HasPrefix(s, "[") {
		if s = s[1:]; strings.Contains(s, "]") { // a zone may hold one too
			s = s[:strings.LastIndexByte(s, ']')]
		}
	} else if host, port, _ := strings.Cut(s, ":"); !strings.Contains(port, ":") {
		s = host
	}
	addr, _ := netip.ParseAddr(s)
	if addr.Is6() {
		return addr.Unmap().WithZone("")
	}
	return addr
}

// CanonicalIPv4 returns the host of "a.b.c.d", with any port, if netip would print that address the same. The
// text then serves as a key as it is, which saves a request a seventh of its time.
func CanonicalIPv4(s string) (host string, ok bool) {
	i := 0
	for octet := range 4 {
		if i >= len(s) || s[i]-'0' > 9 {
			return "", false
		}
		value := uint(s[i] - '0')
		i++
		if value != 0 && i < len(s) && s[i]-'0' <= 9 { // An octet has no leading zero.
			value = 10*value + uint(s[i]-'0')
			i++
			if i < len(s) && s[i]-'0' <= 9 {
				value = 10*value + uint(s[i]-'0')
				i++
			}
		}
		if value > 255 || octet < 3 && (i == len(s) || s[i] != '.') {
			return "", false
		}
		i++
	}
	return s[:i-1], i > len(s) || s[i-1] == ':'
}
