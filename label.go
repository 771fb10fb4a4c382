package ratelimit

import (
	"fmt"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// label is the text about a limit that is the same in every response.
type label struct {
	// Being printable ASCII, the name is quoted alike in Go, JSON and RFC 9651.
	name, quoted string
	limit        int64
	limitText    string
	problem      string // the body for a refusal by this limit alone
}

func newLabel(name string, limit int64) label {
	quoted := strconv.Quote(name)
	return label{name, quoted, limit, strconv.FormatInt(limit, 10), problemNaming(quoted)}
}

var customLabel = newLabel("custom", 0)

func labelOf(l Limiter) *label {
	if b := builtin(l); b != nil {
		return &b.label
	}
	return &customLabel
}

func defaultName(l algo.Limit) string {
	switch {
	case l.Kind == algo.InFlight:
		return fmt.Sprintf("%d-in-flight", l.Quota)
	case l.Calendar != nil:
		return fmt.Sprintf("%d-per-%s", l.Quota, periodOf(l.Calendar))
	}
	return fmt.Sprintf("%d-per-%ss", l.Quota, strconv.FormatFloat(time.Duration(l.Window).Seconds(), 'f', -1, 64))
}
