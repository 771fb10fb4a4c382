package policy

// This file reads address ranges, and finds the narrowest one that holds an address.

import (
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sort"
	"strings"
)

func (v value) prefix() netip.Prefix {
	return parsed(v, "an address or a range such as 10.0.0.0/8", parsePrefix)
}

func parsePrefix(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	prefix, err := netip.ParsePrefix(text)
	if !strings.Contains(text, "/") {
		var addr netip.Addr
		addr, err = netip.ParseAddr(text)
		prefix = netip.PrefixFrom(addr, addr.BitLen())
	}
	switch {
	case err != nil: // which quotes the text
		return prefix, errors.New("it is neither IPv4 nor IPv6")
	case prefix != prefix.Masked():
		return prefix, errors.New("it could mean one address or its network: drop the length, or zero the rest")
	case prefix.Addr().Is4In6():
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96), nil
	}
	return prefix, nil
}

// ranges finds the exception of an address.
type ranges struct {
	sorted  []addressRange // by first address, the wider first, and IPv4 before IPv6
	firsts4 []uint64       // of the IPv4 ranges: numbers are quicker to search than addresses
}

type addressRange struct {
	prefix    netip.Prefix
	exception *exception
	enclosing int // the index of the narrowest range around this one, or -1
}

func newRanges(exceptions map[netip.Prefix]*exception) (all ranges) {
	for i, prefix := range slices.SortedFunc(maps.Keys(exceptions), netip.Prefix.Compare) {
		first := prefix.Addr()
		all.sorted = append(all.sorted, addressRange{prefix, exceptions[prefix], all.climb(i-1, first)})
		if first.Is4() {
			all.firsts4 = append(all.firsts4, numberOf(first))
		}
	}
	return all
}

func numberOf(ipv4 netip.Addr) uint64 {
	bytes := ipv4.As4()
	return uint64(binary.BigEndian.Uint32(bytes[:]))
}

// climb returns the first range that holds addr, going outwards from range i, or -1.
func (all *ranges) climb(i int, addr netip.Addr) int {
	for i >= 0 && !all.sorted[i].prefix.Contains(addr) {
		i = all.sorted[i].enclosing
	}
	return i
}

// narrowest returns the exception of the narrowest range around addr that counts, or nil.
func (all *ranges) narrowest(addr netip.Addr, counts func(*exception) bool) *exception {
	var after int
	if addr.Is4() {
		after, _ = slices.BinarySearch(all.firsts4, numberOf(addr)+1)
	} else {
		after = sort.Search(len(all.sorted), func(i int) bool { return addr.Less(all.sorted[i].prefix.Addr()) })
	}
	for i := all.climb(after-1, addr); i >= 0; i = all.sorted[i].enclosing {
		if e := all.sorted[i].exception; counts(e) {
			return e
		}
	}
	return nil
}
