package ratelimit

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/httpwrap"
)

// This file makes an exchange an engine.Caller. It tells the engine who is waiting, and sees to it
// that a wait ends when the client can no longer get an answer.

// Name returns the middleware's key, or the address if that fails.
func (x *exchange) Name() string {
	defer x.endScope()
	if key, err := x.keyOf(nil); err == nil {
		return key
	}
	return x.address()
}

// TimeLeft returns the time until the server's WriteTimeout, which ends no context. The server counts
// it from before the first middleware, so a little is kept back for the refusal to be sent.
func (x *exchange) TimeLeft() time.Duration {
	if x.answerBy.IsZero() {
		server, _ := x.r.Context().Value(http.ServerContextKey).(*http.Server)
		if server == nil || server.WriteTimeout <= 0 {
			return Never
		}
		x.answerBy = time.Now().Add(server.WriteTimeout - min(server.WriteTimeout/20, 100*time.Millisecond))
		for outer := admissionOf(x.r.Context()); outer != nil; outer = outer.outer {
			if !outer.answerBy.IsZero() {
				x.answerBy = outer.answerBy
			}
		}
	}
	return time.Until(x.answerBy)
}

// WillSleep starts to read the body, because until then the server cannot see the client hang up.
func (x *exchange) WillSleep(time.Duration) {
	if x.body == nil && httpwrap.CanReadAhead(x.r) {
		x.body = httpwrap.StartReadAhead(x.r.Body)
	}
}

// endReadAhead stops reading the body. From here on x.r is a copy that has all of it. The server's own
// request must keep its body, from whose type the server tells whether it can use the connection again.
func (x *exchange) endReadAhead(w http.ResponseWriter, admitted bool) {
	if isReading := x.body.Stop(); isReading && !admitted {
		w.Header().Set("Connection", "close") // Otherwise the server would wait for the rest of the body.
	}
	x.r = x.r.WithContext(x.r.Context())
	x.r.Body = x.body
}
