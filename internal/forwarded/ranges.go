package forwarded

// This file knows which address ranges can be those of proxies, and which are too wide for that.

import (
	"math"
	"net/netip"
	"slices"
)

// proxyRanges are those that proxies connect from, and that no client on the internet has.
var proxyRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"), // private
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("fc00::/7"),
	netip.MustParsePrefix("127.0.0.0/8"), // loopback
	netip.MustParsePrefix("::1/128"),
	netip.MustParsePrefix("169.254.0.0/16"), // link-local
	netip.MustParsePrefix("fe80::/10"),
	netip.MustParsePrefix("100.64.0.0/10"), // reserved, and used for pods and overlay networks
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("35.191.0.0/16"), // Google's load balancers
	netip.MustParsePrefix("130.211.0.0/22"),
	netip.MustParsePrefix("2600:2d00:1:1::/64"),
}

// tooWide is a share of all IPv4 or all IPv6 addresses that nobody's proxies have. It is the share of
// 2000::/3, which holds every public IPv6 address.
const tooWide = 1.0 / 8

// mappedBits is the length of the prefix that maps IPv4 into IPv6.
const mappedBits = 96

func contains(ranges []netip.Prefix, addr netip.Addr) bool {
	for _, prefix := range ranges {
		if prefix.Contains(addr) {
			return true
		}
	}
	return false
}

// narrow returns which peers are believed, and which entries of their header are proxies too.
//
// Ranges that are too wide together hold the clients as well, who could then name any address. They
// are left out of both lists. In their place, the peers have the proxyRanges that they overlap.
func narrow(trusted []netip.Prefix) (peers, proxies []netip.Prefix) {
	if share(trusted) < tooWide && !slices.ContainsFunc(trusted, isMapped) {
		return trusted, trusted
	}
	var v4, v6 []netip.Prefix
	for _, prefix := range trusted {
		if isMapped(prefix) {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), max(prefix.Bits()-mappedBits, 0))
		}
		if prefix.Addr().Is4() {
			v4 = append(v4, prefix.Masked())
		} else {
			v6 = append(v6, prefix.Masked())
		}
	}
	kept4, dropped4 := dropTooWide(v4)
	kept6, dropped6 := dropTooWide(v6)
	proxies, dropped := slices.Concat(kept4, kept6), slices.Concat(dropped4, dropped6)
	peers = slices.Clone(proxies)
	for _, prefix := range proxyRanges {
		if slices.ContainsFunc(dropped, prefix.Overlaps) {
			peers = append(peers, prefix)
		}
	}
	return peers, proxies
}

func isMapped(prefix netip.Prefix) bool { return prefix.Addr().Is4In6() }

// dropTooWide drops the outermost ranges of one family for as long as they are too wide together.
// A range that is named inside them is kept.
func dropTooWide(ranges []netip.Prefix) (kept, dropped []netip.Prefix) {
	slices.SortFunc(ranges, netip.Prefix.Compare) // A range comes right before those inside it.
	for {
		var outermost, inside []netip.Prefix
		for _, prefix := range ranges {
			if n := len(outermost); n == 0 || !outermost[n-1].Overlaps(prefix) {
				outermost = append(outermost, prefix)
			} else if prefix != outermost[n-1] {
				inside = append(inside, prefix)
			}
		}
		if share(outermost) < tooWide {
			return ranges, dropped
		}
		ranges, dropped = inside, append(dropped, outermost...)
	}
}

// share adds up which share of its family's addresses each range has.
func share(ranges []netip.Prefix) (sum float64) {
	for _, prefix := range ranges {
		sum += math.Ldexp(1, -prefix.Bits())
	}
	return sum
}
