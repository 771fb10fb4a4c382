package ratelimit

import (
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
)

// This file tells the engine who is waiting, and sees to it that a wait ends when the client can no
// longer get an answer.

// caller is an exchange as the engine's request, and that request's engine.Caller.
type caller struct {
	engine.Request
	exchange
}

var callers = sync.Pool{New: func() any { return new(caller) }}

// Name returns the middleware's key, or the address if that fails.
func (x *caller) Name() string {
	defer x.endScope()
	if key, err := x.keyOf(nil); err == nil {
		return key
	}
	return x.address()
}

// TimeLeft returns the time until the server's WriteTimeout, which ends no context. The server does not
// say when that began, so this counts from the first call, and keeps a little back for the refusal.
func (x *caller) TimeLeft() time.Duration {
	if x.answerBy.IsZero() {
		server, _ := x.r.Context().Value(http.ServerContextKey).(*http.Server)
		if server == nil || server.WriteTimeout <= 0 {
			return Never
		}
		x.answerBy = time.Now().Add(server.WriteTimeout - min(server.WriteTimeout/20, 100*time.Millisecond))
		if outer := noteIn[writeDeadline](x.r.Context()); outer != nil {
			x.answerBy = time.Time(outer.value)
		}
	}
	return time.Until(x.answerBy)
}

// WillSleep starts to read the body, because until then the server cannot see the client hang up.
// From here on x.r is a copy that has all of it. The server's own request must keep its body, from
// whose type the server tells whether it can use the connection again.
func (x *caller) WillSleep(time.Duration) {
	if x.body == nil && httpwrap.CanReadAhead(x.r) {
		x.r = x.r.WithContext(x.r.Context())
		x.body = httpwrap.StartReadAhead(x.r)
		x.r.Body = x.body
	}
}

// errStalledBody is why a request that was admitted after a wait did not reach its handler.
var errStalledBody = fmt.Errorf("ratelimit: the body of a waiting request has stalled: %w", os.ErrDeadlineExceeded)

// endReadAhead stops reading the body, and returns the request's error, which was err.
func (x *exchange) endReadAhead(w http.ResponseWriter, ops engine.Ops, err error) error {
	isAdmitted := err == nil && !ops.IsRefused()
	if goesOn := x.body.Stop(x.r.Context(), w, isAdmitted); isAdmitted && !goesOn {
		ops.GiveBack(x.r.Context())
		return errStalledBody
	}
	return err
}
