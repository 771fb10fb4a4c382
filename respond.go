package ratelimit

// This file answers the requests that do not reach the handler, and logs the causes that an operator must know of.

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/header"
	"github.com/ratelimit/ratelimit/internal/store"
)

const problemStart = `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded",` +
	`"title":"Too Many Requests","status":429`

// refuse sends the 429.
func (x *exchange) refuse(w http.ResponseWriter, ops engine.Ops, shown *engine.Op) {
	h, values := w.Header(), header.GetArena()
	contentType, body := "text/plain; charset=utf-8", "Too Many Requests\n"
	if x.onRefusal == nil && acceptsJSON(x.r) {
		contentType, body = "application/problem+json", values.Same(x.appendProblem(make([]byte, 0, 256), h, ops, shown))
	}
	if x.headers != NoHeaders {
		x.headers.write(h, values, ops, shown)
	}
	h["Cache-Control"] = values.Line("no-store")
	if x.onRefusal != nil {
		values.Release()
		x.onRefusal(w, x.r, Decision(shown.Decision))
		return
	}
	h["Content-Type"] = values.Line(contentType)
	values.Release()
	w.WriteHeader(http.StatusTooManyRequests)
	_, _ = io.WriteString(w, body) // A client that has gone needs no refusal.
}

// appendProblem appends the RFC 9457 body. It names the limits as the headers will, in the same order,
// so h must hold only those of outer middleware. Where the headers are to tell nothing, it names no limit.
func (x *exchange) appendProblem(body []byte, h http.Header, ops engine.Ops, shown *engine.Op) []byte {
	body = append(body, problemStart...)
	if x.headers == NoHeaders {
		return append(body, "}\n"...)
	}
	limits := make([]header.Limit, 1, stackOps)
	describeLimit(&limits[0], shown)
	limits = appendOthers(limits, ops, shown)
	header.NameApart(h, limits)
	separator := `,"violated-policies":[`
	for i := range limits {
		if l := &limits[i]; !l.Allowed {
			body, separator = header.AppendQuoted(append(body, separator...), l.Name), ","
		}
	}
	return append(body, "]}\n"...)
}

// acceptsJSON reports whether r names JSON. A bare */*, as curl sends, does not.
func acceptsJSON(r *http.Request) bool {
	const maxAcceptBytes = 1024
	for _, line := range r.Header["Accept"] {
		for item := range strings.SplitSeq(line[:min(len(line), maxAcceptBytes)], ",") {
			name, _, hasParams := strings.Cut(item, ";")
			name = strings.TrimSpace(name)
			if !strings.EqualFold(name, "application/json") && !strings.EqualFold(name, "application/problem+json") {
				continue
			}
			if !hasParams {
				return true
			}
			_, params, _ := mime.ParseMediaType(item)
			if weight, err := strconv.ParseFloat(params["q"], 64); err != nil || weight > 0 {
				return true
			}
		}
	}
	return false
}

// foreignError comes from a KeyFunc or a custom Limiter. Its text may hold a key.
type foreignError struct{ error }

func (e foreignError) Unwrap() error { return e.error }

func (m *middleware) fail(w http.ResponseWriter, r *http.Request, err error) {
	if m.onError != nil {
		m.onError(w, r, err)
		return
	}
	status := http.StatusServiceUnavailable
	if errors.Is(err, ErrUnavailable) || errors.Is(err, errStalledBody) || isCallersEnd(r, err) {
		w.Header().Set("Retry-After", "1")
	} else {
		status = http.StatusInternalServerError
		m.logError(r, err)
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, http.StatusText(status), status)
}

// logError logs at most one line in ten seconds. Of an error from the user's own code it logs
// only the type, as the text may hold a key.
func (m *middleware) logError(r *http.Request, err error) {
	m.errorLog.Do(func() {
		text := err.Error()
		if errors.Is(err, errNoPattern) {
			text = errNoPattern.Error() // without what a KeyFunc has wrapped it in
		} else if foreign, ok := errors.AsType[foreignError](err); ok {
			text = fmt.Sprintf("a key function or custom limiter returned a %T; WithErrorHandler shows it", foreign.error)
		}
		store.Logger(m.logger).ErrorContext(r.Context(), "ratelimit: could not apply a limit", "error", text)
	})
}

// hintAtProxy logs once, if the refusal by op may be because of a proxy that is not trusted.
func (x *exchange) hintAtProxy(op *engine.Op) {
	if x.proxyHinted.Load() || !x.client.hidesProxy(x.r) || !strings.HasSuffix(op.Key, x.address()) || x.proxyHinted.Swap(true) {
		return
	}
	store.Logger(x.logger).WarnContext(x.r.Context(), "ratelimit: refused a peer that looks like a proxy and sends a forwarding header. "+
		"If it is your proxy, all its clients share one limit: name it in ratelimit.WithClientIP, with TrustedProxies, "+
		"TrustedHops or TrustUnixSocket. A range such as 0.0.0.0/0 does not name it.")
}
