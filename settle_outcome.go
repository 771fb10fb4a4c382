package ratelimit

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/httpwrap"
)

// This file finds out how a request ended, for the rules with a Refund.

// UnlessFailed is a [Rule.Refund] that counts only failed requests, as for a login. It reports true for a status
// below 400, and for 502, 503 and 504, which are not the client's fault. A 500 counts, because input can cause one.
func UnlessFailed(status int) bool {
	return status < http.StatusBadRequest || isServersTrouble(status)
}

func isServersTrouble(status int) bool {
	return status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
}

// CountAs tells each [Rule.Refund] of the request that ctx belongs to which status to use, whatever the client
// is sent. Call it with 401 if a failed login is answered with a 200. Call it with 200 if a successful login
// redirects back to the same path.
//
// The last call before the handler returns wins. If the request has no Refund rule, CountAs does nothing.
// Like WriteHeader, it panics unless status has three digits.
func CountAs(ctx context.Context, status int) {
	if status < 100 || status > 999 {
		panic(errorf("CountAs was given %d, which is not an HTTP status", status))
	}
	for n := noteIn[outcome](ctx); n != nil; n = n.outer() {
		n.value.stated.Store(int32(status))
	}
}

// outcome is how a request ended.
type outcome struct {
	// stated is the status from CountAs, if that was called. Behind http.TimeoutHandler the call
	// comes from another goroutine, and may come late.
	stated atomic.Int32

	hasReturned   bool // The handler did not panic.
	redirectsBack bool
	// blamesHangUp is set if the status tells of trouble that the client has caused by hanging up.
	// A proxy then answers 502 and http.TimeoutHandler 503, while the password may still be checked.
	blamesHangUp bool

	writer  httpwrap.StatusWriter
	request *http.Request
}

// watch calls next, and notes how it ends.
func (o *outcome) watch(w http.ResponseWriter, r *http.Request, next http.Handler) {
	o.writer.ResponseWriter, o.writer.Hook, o.request = w, o, r
	next.ServeHTTP(&o.writer, r)
	if r.Context().Err() == nil {
		o.writer.NoteSent(http.StatusOK)
	}
	o.hasReturned = true
}

// WillSend implements httpwrap.Hook.
func (o *outcome) WillSend(status int) {
	o.redirectsBack = httpwrap.RedirectsBack(o.request, status, o.writer.ResponseWriter)
	o.blamesHangUp = isServersTrouble(status) && errors.Is(o.request.Context().Err(), context.Canceled)
}

// isFree reports whether a rule with this Refund gives its charge back.
func (o *outcome) isFree(refund func(status int) bool) bool {
	if !o.hasReturned {
		return false
	}
	if stated := o.stated.Load(); stated != 0 {
		return refund(int(stated))
	}
	status, isSent := o.writer.Status()
	if !isSent || o.blamesHangUp {
		return false
	}
	// A redirect back may also be a success, so a rule that counts only successes must not refund it.
	return refund(status) && (!o.redirectsBack || refund(http.StatusUnauthorized))
}
