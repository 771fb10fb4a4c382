package forwarded

// This file reads one address, as a socket or a proxy writes it.

import (
	"net/netip"
	"strings"
)

// ParseAddr reads an address with or without a port, and returns it without a zone or the mapping
// of IPv4 into IPv6. It is invalid if s is no address.
func ParseAddr(s string) netip.Addr {
	addr, _ := parse(s)
	return addr
}

// parse is ParseAddr. For an address that s has in the usual IPv4 form, it also returns that part of s.
func parse(s string) (addr netip.Addr, ipv4 string) {
	if host, octets := CutIPv4(s); host != "" && strings.LastIndexByte(s[len(host):], ':') <= 0 {
		return netip.AddrFrom4([4]byte{byte(octets >> 24), byte(octets >> 16), byte(octets >> 8), byte(octets)}), host
	}
	// net.SplitHostPort would allocate an error for each address that has no port.
	if strings.HasPrefix(s, "[") {
		s = s[1:]
		if end := strings.LastIndexByte(s, ']'); end >= 0 { // A zone may hold one too.
			s = s[:end]
		}
	} else if host, port, _ := strings.Cut(s, ":"); !strings.Contains(port, ":") {
		s = host
	}
	addr, _ = netip.ParseAddr(s)
	return addr.Unmap().WithZone(""), ""
}

// CutIPv4 returns the host of "a.b.c.d" or "a.b.c.d:port", and its octets. The host is empty unless netip would
// print the address the same. It then serves as a key as it is, which saves a request a seventh of its time.
func CutIPv4(s string) (host string, octets uint32) {
	i := 0
	for octet := range 4 {
		if i >= len(s) || s[i]-'0' > 9 {
			return "", 0
		}
		value := uint32(s[i] - '0')
		i++
		if value != 0 && i < len(s) && s[i]-'0' <= 9 { // An octet has no leading zero.
			value = 10*value + uint32(s[i]-'0')
			i++
			if i < len(s) && s[i]-'0' <= 9 {
				value = 10*value + uint32(s[i]-'0')
				i++
			}
		}
		if value > 255 || octet < 3 && (i == len(s) || s[i] != '.') {
			return "", 0
		}
		octets = octets<<8 | value
		i++
	}
	if i <= len(s) && s[i-1] != ':' {
		return "", 0
	}
	return s[:i-1], octets
}
