// Package accesslog reads the requests in web servers' access logs, in order of arrival. It reads the
// common and combined formats, and JSON lines.
//
// An entry holds no query string and no URL's password, and an error never quotes a line.
package accesslog

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// Entry is one request. Its strings may be parts of the line, so clone any that is kept for long.
type Entry struct {
	// At is when the request arrived, in Unix nanoseconds.
	At       int64
	Duration time.Duration
	// Peer is the address that connected, or empty if the log has none. If the log has a host name,
	// PeerName is that name, and Peer is an address made from its hash.
	Peer, PeerName string

	Method, Host  string
	Path, RawPath string // as in a url.URL
	Status        int    // 0 if the log has none
	Location      string // where a redirect led, if the log says

	// These are the values of the fields that the Format names.
	Caller, Plan, Forwarded string
	Keys                    []string

	HasDuration   bool
	IsWholeSecond bool // The log's time has no fraction.

	size int // about how much memory it takes
}

// Stamp says which moment of a request a log's time is.
type Stamp string

// The stamps. If none is chosen, a time is the end unless its field is known to be the start.
const (
	Start Stamp = "start"
	End   Stamp = "end"
)

// Format names the fields of a log. A field of JSON is a name, with dots for nesting. One of the
// combined format is a number from 1, a name such as "user", or the key of a key=value at the end.
//
// Caller, Plan, Forwarded and Keys are read only if they are named. For the others, the usual
// names are tried.
type Format struct {
	Caller, Plan, Forwarded string
	Keys                    []string

	Time, Address, Method, Path, Host, Status, Duration string

	DurationUnit time.Duration // of a duration that is only a number; 0 if it is not known
	Stamp        Stamp
}

// The reasons to skip a line.
var (
	errFormat   = errors.New("it is not in the common or combined format, or JSON")
	errJSON     = errors.New("it is not valid JSON")
	errTooLong  = errors.New("it is longer than 256 KiB")
	errReturn   = errors.New("it holds a carriage return, but lines must end with a line feed")
	errTime     = errors.New("its time is missing, unreadable, or not between 1973 and 2200")
	errAddress  = errors.New("its client is missing, or is not an address or a host name: -address names its field")
	errRequest  = errors.New("it holds no HTTP request")
	errTarget   = errors.New("its path is malformed, so net/http would not have served it")
	errStatus   = errors.New("its status is not a number of three digits")
	errDuration = errors.New("its duration is unreadable, or longer than a year")
	errUnit     = errors.New("its duration has no unit: give one with -duration-unit")
)

// setPeer takes an address or a host name, with or without a port, or a list of them.
func (e *Entry) setPeer(text string) error {
	text = lastOfList(text)
	if forwarded.ParseAddr(text).IsValid() {
		e.Peer = text
		return nil
	}
	switch name, _ := cutPort(text); {
	case text == "-" || text == "@" || strings.HasPrefix(text, "unix:"): // as servers log a Unix socket
	case isHostName(name):
		e.PeerName = strings.ToLower(name)
		e.Peer = standIn(e.PeerName).String()
	default:
		return errAddress
	}
	return nil
}

// lastOfList returns the last address of a list such as X-Forwarded-For. A client can write all the others.
func lastOfList(text string) string {
	return strings.TrimSpace(text[strings.LastIndexByte(text, ',')+1:])
}

// cutPort removes the port from a host name or an IPv4 address that has one.
func cutPort(text string) (host string, hasPort bool) {
	host, port, _ := strings.Cut(text, ":")
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return text, false
	}
	return host, true
}

func isHostName(text string) bool {
	const maxNameBytes = 253
	return len(text) <= maxNameBytes && strings.ContainsFunc(text, isLetter) && !strings.ContainsFunc(text, func(c rune) bool {
		return !isLetter(c) && (c < '0' || c > '9') && c != '.' && c != '-' && c != '_'
	})
}

func isLetter(c rune) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }

// standIn makes an address for a host name, in the unassigned range 4000::/4. The name's hash comes first,
// because IPv6 clients are told apart by a prefix.
func standIn(name string) netip.Addr {
	var bytes [16]byte
	binary.BigEndian.PutUint64(bytes[:], 4<<60|xxhash.Sum64String(name)>>4)
	return netip.AddrFrom16(bytes)
}

// setRequestLine takes a line such as "GET /items?page=2 HTTP/1.1".
func (e *Entry) setRequestLine(line string) error {
	method, target, _ := strings.Cut(line, " ")
	if end := strings.LastIndexByte(target, ' '); end >= 0 && strings.HasPrefix(target[end:], " HTTP/") {
		target = target[:end]
	}
	return e.setRequest(method, target)
}

func (e *Entry) setRequest(method, target string) error {
	if method == "" || target == "" || strings.ContainsFunc(method, func(c rune) bool { return !isLetter(c) && c != '-' }) {
		return errRequest
	}
	target, _, _ = strings.Cut(target, "?")
	u, err := url.ParseRequestURI(target)
	if err != nil {
		return errTarget
	}
	e.Method, e.Path, e.RawPath = method, u.Path, u.RawPath
	if u.Host != "" {
		e.Host = u.Host
	}
	return nil
}

// setStatus leaves the status at 0 where a server has logged that it sent none.
func (e *Entry) setStatus(text string) error {
	if text == "" || text == "-" {
		return nil
	}
	status, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
	if err != nil || status < 0 || status > 999 {
		return errStatus
	}
	if status >= 100 {
		e.Status = status
	}
	return nil
}

// given returns a field's value, or "" for a placeholder that a server logs when there is no value.
func given(value string) string {
	if value == "-" || value == "REDACTED" { // Caddy writes the latter for Authorization and Cookie.
		return ""
	}
	return value
}

// setNamed reads the fields that have no usual name, if the format names them.
func (e *Entry) setNamed(f *Format, field func(name string) string) {
	read := func(name string) string {
		if name == "" {
			return ""
		}
		return given(field(name))
	}
	e.Caller, e.Plan, e.Forwarded = read(f.Caller), read(f.Plan), read(f.Forwarded)
	for _, name := range f.Keys {
		e.Keys = append(e.Keys, read(name))
	}
}
