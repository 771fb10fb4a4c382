package ratelimit

// This file chooses what the rate-limit headers of a response say.

import (
	"net/http"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/header"
)

// Headers is a set of formats for the rate-limit headers. Pass it to [WithHeaders]. With any format,
// a 429 also has Retry-After, unless waiting would not help.
type Headers uint8

// The header formats. Times are in whole seconds, rounded up.
const (
	// DefaultHeaders are RateLimit-Limit, RateLimit-Remaining and RateLimit-Reset. They show the tightest
	// limit. The reset is in seconds from now.
	DefaultHeaders Headers = 1 << iota
	// ListHeaders are the same three headers, but they list every limit, the tightest first. Each quota
	// has its window: "100;w=60, 1000;w=3600".
	ListHeaders
	// LegacyHeaders are X-RateLimit-Limit, -Remaining and -Reset. The reset is a Unix time.
	LegacyHeaders
	// IETFHeaders are the structured fields RateLimit and RateLimit-Policy, with every limit by name.
	IETFHeaders

	// NoHeaders sends no rate-limit headers, not even Retry-After. Use it for logins.
	NoHeaders Headers = 0
)

// write sets the headers of the limits of ops, of which shown is the tightest.
func (set Headers) write(h http.Header, values *header.Arena, ops engine.Ops, shown *engine.Op) {
	dialects := header.Dialects(set)
	var lone [1]header.Limit
	limits := lone[:]
	describeLimit(&lone[0], shown)
	if len(ops) > 1 && dialects.ListsAll() {
		limits = appendOthers(append(make([]header.Limit, 0, stackOps), lone[0]), ops, shown)
	}
	dialects.Write(h, values, limits)
}

// appendOthers appends the limits that the headers list after the tightest, which is shown.
func appendOthers(limits []header.Limit, ops engine.Ops, shown *engine.Op) []header.Limit {
	for i := range ops {
		if op := &ops[i]; op != shown && !op.Optional {
			limits = append(limits, header.Limit{})
			describeLimit(&limits[len(limits)-1], op)
		}
	}
	return limits
}

func describeLimit(l *header.Limit, op *engine.Op) {
	l.Decision, l.Name, l.At = op.Decision, op.Name(), op.At
	if op.HasAlgorithm() {
		l.Size = op.Limit
	}
}
