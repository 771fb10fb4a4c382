// Package keytext writes the keys that join several parts or hold the client's address, and takes them apart
// again. Their text is part of the stored format, because it is what a shared store hashes.
package keytext

import (
	"slices"
	"strconv"
	"strings"
)

// addressSpace starts the keys that end in the client's address. Any other key that starts with it gets
// the address added, so no client can reach another's keys in this space.
const addressSpace = "\x00address\x00"

// IsReserved reports whether key must not be used without the client's address.
func IsReserved(key string) bool { return key == "" || strings.HasPrefix(key, addressSpace) }

// WithAddress adds the address to a reserved key. No address holds a NUL, so the parts stay apart.
func WithAddress(key, address string) string { return addressSpace + key + "\x00" + address }

// IsJoinedWith reports whether key is what Join makes for a client with the address.
func IsJoinedWith(key, address string) bool {
	rest, ok := strings.CutSuffix(key, address)
	return ok && strings.HasPrefix(rest, addressSpace+addressSpace) && strings.HasSuffix(rest, "\x00")
}

// Join puts each part's length before it, so that no two lists give one key. If a part is
// reserved, the key is too, and it gets the address unless that is blank.
func Join(parts []string, address string) string {
	needsAddress := slices.ContainsFunc(parts, IsReserved)
	if len(parts) == 1 && (parts[0] == "" || address == "" || !needsAddress) {
		return parts[0]
	} else if len(parts) == 1 {
		return WithAddress(parts[0], address)
	}
	joined := make([]byte, 0, 160)
	if needsAddress && address != "" {
		joined = append(joined, addressSpace...)
	}
	if needsAddress {
		joined = append(joined, addressSpace...)
	}
	for _, part := range parts {
		joined = append(append(strconv.AppendInt(joined, int64(len(part)), 10), ':'), part...)
	}
	if needsAddress && address != "" {
		joined = append(append(joined, 0), address...)
	}
	return string(joined)
}

// Split takes apart the key of a client with the address, which may be empty. It returns the parts that are
// neither empty nor the address, and reports whether the key holds the address.
func Split(key, address string) (values []string, hasAddress bool) {
	joined, hasAddress := cutAddress(key, address)
	for _, part := range splitParts(joined) {
		switch part {
		case "":
		case address:
			hasAddress = true
		default:
			values = append(values, part)
		}
	}
	return values, hasAddress
}

// IsOnlyAddress reports whether key is the address, or has only empty parts for which the address stands in.
func IsOnlyAddress(key, address string) bool {
	if key == address {
		return true
	}
	const emptyPart = "0:"
	joined, hasAddress := cutAddress(key, address)
	return hasAddress && strings.Count(joined, emptyPart)*len(emptyPart) == len(joined)
}

// cutAddress undoes WithAddress, and drops the mark that Join puts on a reserved key. It returns any other
// key as it is.
func cutAddress(key, address string) (joined string, hasAddress bool) {
	rest, isMarked := strings.CutPrefix(key, addressSpace)
	end := strings.LastIndexByte(rest, 0)
	if !isMarked || end < 0 || address == "" || rest[end+1:] != address {
		return key, false
	}
	return strings.TrimPrefix(rest[:end], addressSpace), true
}

// splitParts undoes the lengths that Join writes. Text that is not a list of two or more parts is one part.
func splitParts(joined string) (parts []string) {
	for rest := joined; rest != ""; {
		digits, after, hasLength := strings.Cut(rest, ":")
		length, err := strconv.Atoi(digits)
		if !hasLength || err != nil || length < 0 || length > len(after) {
			return []string{joined}
		}
		parts, rest = append(parts, after[:length]), after[length:]
	}
	if len(parts) < 2 {
		return []string{joined}
	}
	return parts
}
