// Package hook is where the root package leaves its internals for package inspect, which the root cannot
// import. It also declares the one type that both must name.
package hook

import (
	"net/http"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// Root is set by the root package when it is imported. Only package inspect reads it.
var Root any

// Exchange is one request on its way through a middleware. Its owner moves the limits' clock, and does
// the waiting. It can be used again after Reset.
type Exchange interface {
	// Start charges r its rules. Unless that is done, the owner calls Step when the wait is over or
	// the alarm has rung.
	Start(r *http.Request, alarm engine.Alarm) (wait engine.Wait, done bool, err error)
	// Step is [engine.Waiter.Step].
	Step(elapsed bool) (wait engine.Wait, done bool, err error)
	// Request has the ops, with their answers once the request is done, and how long it waited.
	Request() *engine.Request
	// Outcome returns the ratelimit.Outcome of one of the ops, or "" if it has none.
	Outcome(op *engine.Op) string
	// NeedsServing reports whether the admitted request has charges that depend on its handler's end.
	NeedsServing() bool
	// Serve calls the handler of an admitted request, and then ends its charges.
	Serve(w http.ResponseWriter, handler http.Handler)
	Reset()
}
