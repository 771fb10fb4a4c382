package accesslog

// This file reads a line of the common or the combined format:
//
//	host ident user [time] "request" status bytes "referer" "agent" and any further fields

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// The indexes of the fields that every line has.
const (
	hostColumn = iota
	identColumn
	userColumn
	timeColumn
	requestColumn
	statusColumn
	bytesColumn
)

var columnNames = []string{"host", "ident", "user", "time", "request", "status", "bytes", "referer", "agent"}

// maxColumns bounds the fields of a line that can be named.
const maxColumns = 64

// columns splits a line into fields, as far as they are asked for.
type columns struct {
	found []string // still escaped
	rest  string
}

// start splits off the fields up to the time. It returns the virtual host, if the line starts with one.
func (c *columns) start(line string) (virtualHost string, err error) {
	// A client chooses its user name, and can put spaces and brackets in it, but no bare quote.
	end := strings.Index(line, `] "`)
	open := strings.LastIndex(line[:max(end, 0)], " [")
	if open < 0 {
		return "", errFormat
	}
	host, rest, _ := strings.Cut(line[:open], " ")
	for strings.HasSuffix(host, ",") { // Traefik logs all of X-Forwarded-For.
		host, rest, _ = strings.Cut(rest, " ")
	}
	ident, user, hasUser := strings.Cut(rest, " ")
	if ident != "-" && strings.Contains(user, " ") && areServerAndClient(host, ident) {
		virtualHost, host = host, ident
		ident, user, hasUser = strings.Cut(user, " ")
	}
	// Reject a line with a prefix, such as syslog's. Its first word would be taken for every line's client.
	if !hasUser || ident != "-" && strings.Contains(user, " ") {
		return "", errFormat
	}
	if user == `""` { // Apache's empty name
		user = ""
	}
	c.found, c.rest = append(c.found[:0], host, ident, user, line[open+2:end]), line[end+2:]
	return virtualHost, nil
}

// areServerAndClient reports whether a line's first two words are Apache's "%v:%p %h" or "%v %h". Without
// the port the client has to be an address, since any two words could be names.
func areServerAndClient(first, second string) bool {
	_, hasPort := cutPort(first)
	isAddress := forwarded.ParseAddr(second).IsValid()
	return hasPort && (isAddress || isHostName(second)) || isHostName(first) && isAddress
}

// has reports whether the line has a field at index i.
func (c *columns) has(i int) bool {
	for len(c.found) <= i {
		rest := strings.TrimLeft(c.rest, " \t")
		length := fieldLength(rest)
		if length == 0 || len(c.found) == maxColumns {
			return false
		}
		c.found, c.rest = append(c.found, rest[:length]), rest[length:]
	}
	return true
}

// fieldLength returns where the first field of text ends: at a space that is not between quotes.
// It returns 0 if a quote is left open.
func fieldLength(text string) int {
	isQuoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			isQuoted = !isQuoted
		case c == '\\' && isQuoted:
			i++
		case (c == ' ' || c == '\t') && !isQuoted:
			return i
		}
	}
	if isQuoted {
		return 0
	}
	return len(text)
}

// at returns the text of the field at index i, or nothing.
func (c *columns) at(i int) string {
	if i < 0 || !c.has(i) {
		return ""
	}
	return unquote(c.found[i])
}

// named returns the text of the field with a number, a name or a key.
func (c *columns) named(name string) string {
	if name[0] >= '0' && name[0] <= '9' {
		number, _ := strconv.Atoi(name)
		return c.at(number - 1)
	}
	if i := slices.Index(columnNames, name); i >= 0 {
		return c.at(i)
	}
	for i := bytesColumn + 1; c.has(i); i++ {
		if key, value, _ := strings.Cut(c.found[i], "="); key == name {
			return unquote(value)
		}
	}
	return ""
}

// namedOr returns the named field, or without a name the one at index i.
func (c *columns) namedOr(name string, i int) string {
	if name != "" {
		return c.named(name)
	}
	return c.at(i)
}

// unquote removes a field's quotes, and undoes the escapes of nginx (\x22) and of Apache (\" and \n too).
func unquote(field string) string {
	if len(field) >= 2 && field[0] == '"' && field[len(field)-1] == '"' {
		field = field[1 : len(field)-1]
	}
	if strings.IndexByte(field, '\\') < 0 {
		return field
	}
	text := make([]byte, 0, len(field))
	for field != "" {
		c, rest := field[0], field[1:]
		if c == '\\' {
			if escaped, isRune, tail, err := strconv.UnquoteChar(field, '"'); err == nil && !isRune {
				c, rest = byte(escaped), tail
			}
		}
		text, field = append(text, c), rest
	}
	return string(text)
}

func (p *parser) parseCombined(line string, e *Entry) (err error) {
	if strings.IndexByte(line, '\r') >= 0 { // Servers escape it, so this is several lines, of which only the first would count.
		return errReturn
	}
	c, f := &p.columns, p.format
	e.Host, err = c.start(line)
	if err != nil {
		return err
	}
	if !c.has(bytesColumn) {
		return errFormat
	}
	if f.Host != "" {
		e.Host = given(c.named(f.Host))
	}
	logged, err := p.times.read(c.namedOr(f.Time, timeColumn))
	if err != nil {
		return err
	}
	if err := e.setPeer(c.namedOr(f.Address, hostColumn)); err != nil {
		return err
	}
	if err := e.setRequestLine(c.at(requestColumn)); err != nil {
		return err
	}
	if err := e.setStatus(c.namedOr(f.Status, statusColumn)); err != nil {
		return err
	}
	if err := e.setDuration(c.namedOr(f.Duration, -1), f.DurationUnit); err != nil {
		return err
	}
	e.setTime(logged, f.Stamp)
	e.setNamed(f, c.named)
	return nil
}
