package accesslog

// This file reads a line of JSON.

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// These are the names that Caddy and Traefik use, nginx's variables, and what programs commonly give
// to log/slog. The first that a line has is used.
var (
	timeFields = []string{
		"ts", traefikStart, "StartLocal", "msec", "time", "timestamp", "@timestamp", "time_iso8601", "time_local",
	}
	addressFields = []string{
		"request.client_ip", "request.remote_ip", "request.remote_addr", "ClientHost", "ClientAddr",
		"remote_addr", "client_ip", "remote_ip", "ip", "addr", "remote", "request.ip", vagueAddress,
	}
	methodFields = []string{"request.method", "RequestMethod", "request_method", "method"}
	pathFields   = []string{"request.uri", "RequestPath", "request_uri", "uri", "path", "url", "request.path", "request.url"}
	hostFields   = []string{"request.host", "RequestHost", "http_host", "host"}
	statusFields = []string{"status", "DownstreamStatus", "status_code", "response.status"}
	// durationFields leaves out times that are only the upstream's.
	durationFields = []string{"duration", "Duration", "request_time", "duration_ms", "latency", "latency_ms", "elapsed", "elapsed_ms"}
	locationFields = []string{"resp_headers.Location", "downstream_Location", "sent_http_location", "location"}
)

const (
	traefikStart = "StartUTC"
	vagueAddress = "client"
)

// object is a decoded JSON object.
type object map[string]any

// find returns the value at a path with dots. A name may have dots of its own.
func (o object) find(path string) any {
	if value, ok := o[path]; ok {
		return value
	}
	for i := range len(path) {
		if path[i] != '.' {
			continue
		}
		if inner, ok := o[path[:i]].(map[string]any); ok {
			return object(inner).find(path[i+1:])
		}
	}
	return nil
}

func (o object) text(path string) string { return textOf(o.find(path)) }

// textOf joins a list as the lines of a header are joined.
func textOf(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case json.Number:
		return string(value)
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = textOf(item)
		}
		return strings.Join(items, ", ")
	}
	return ""
}

// first returns the chosen field, or if none is chosen the first of the usual ones that o has.
func (o object) first(chosen string, usual []string) (text, name string) {
	if chosen != "" {
		return o.text(chosen), chosen
	}
	for _, name := range usual {
		if text := o.text(name); text != "" {
			return text, name
		}
	}
	return "", ""
}

// unitOf returns the unit of the duration in the named field, or 0 if it is not known.
func (o object) unitOf(name, text string) time.Duration {
	switch {
	case strings.HasSuffix(name, "_ms"):
		return time.Millisecond
	case strings.HasSuffix(name, "_us"):
		return time.Microsecond
	case name == "request_time", o["ts"] != nil && o.find("request.uri") != nil: // nginx and Caddy
		return time.Second
	case o[traefikStart] != nil, o["level"] != nil && o["msg"] != nil && !strings.Contains(text, "."): // a time.Duration
		return time.Nanosecond
	}
	return 0
}

func (p *parser) parseJSON(line string, e *Entry) error {
	var o object
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber()
	if decoder.Decode(&o) != nil || decoder.InputOffset() != int64(len(line)) {
		return errJSON
	}
	f := p.format
	e.Host, _ = o.first(f.Host, hostFields)
	if err := o.readRequest(f, e); err != nil {
		return err
	}
	text, timeField := o.first(f.Time, timeFields)
	logged, err := p.times.read(text)
	if err != nil {
		return err
	}
	e.setNamed(f, o.text)
	if err := o.readPeer(f, e); err != nil {
		return err
	}
	text, _ = o.first(f.Status, statusFields)
	if err := e.setStatus(text); err != nil {
		return err
	}
	text, name := o.first(f.Duration, durationFields)
	// A duration of unknown unit is ignored, unless the user has named its field.
	err = e.setDuration(text, cmp.Or(f.DurationUnit, o.unitOf(name, text)))
	if err != nil && (f.Duration != "" || !errors.Is(err, errUnit)) {
		return err
	}
	stamp := f.Stamp
	if stamp == "" && strings.HasPrefix(strings.ToLower(timeField), "start") {
		stamp = Start
	}
	e.setTime(logged, stamp)
	text, _ = o.first("", locationFields)
	e.Location, _, _ = strings.Cut(given(text), "?")
	if e.Location == "" && given(text) != "" { // It was only a query, which leads to the same path.
		e.Location = "?"
	}
	return nil
}

// readPeer reads the client's address. A line that has a caller needs none.
func (o object) readPeer(f *Format, e *Entry) error {
	text, name := o.first(f.Address, addressFields)
	// A field of this name can hold an API key, which would pass for a host name and be shown.
	if f.Address == "" && name == vagueAddress && !forwarded.ParseAddr(lastOfList(text)).IsValid() {
		text = ""
	}
	if text == "" && e.Caller != "" {
		return nil
	}
	return e.setPeer(text)
}

// readRequest prefers a whole request line to nginx's $uri, which has been decoded and rewritten.
func (o object) readRequest(f *Format, e *Entry) error {
	method, _ := o.first(f.Method, methodFields)
	target, _ := o.first(f.Path, pathFields)
	if line := o.text("request"); f.Path == "" && strings.Contains(line, " /") {
		return e.setRequestLine(line)
	}
	if method == "" {
		return e.setRequestLine(target)
	}
	return e.setRequest(method, target)
}
