package ratelimit

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/arena"
)

const problemStart = `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded",` +
	`"title":"Too Many Requests","status":429`

func (m *middleware) refuse(w http.ResponseWriter, r *http.Request, req *request, shown int) {
	h, values := w.Header(), arena.Get()
	contentType := values.Line("text/plain; charset=utf-8")
	h["Cache-Control"] = values.Line("no-store")
	values.Release()
	if m.onRefusal != nil {
		m.onRefusal(w, r, Decision(req.ops[shown].Decision))
		return
	}
	body := "Too Many Requests\n"
	if acceptsJSON(r) {
		contentType[0], body = "application/problem+json", m.problem(req)
	}
	h["Content-Type"] = contentType
	w.WriteHeader(http.StatusTooManyRequests)
	_, _ = io.WriteString(w, body) // a client that has gone needs no refusal
}

// problem returns the RFC 9457 body. Where the headers are to tell nothing, it names no limit.
func (m *middleware) problem(req *request) string {
	if m.headers == NoHeaders {
		return problemStart + "}\n"
	}
	var first *label
	others := ""
	for i := range req.ops {
		if l := labelOf(req.rules[i].Limiter); req.ops[i].Blocks() && first == nil {
			first = l
		} else if req.ops[i].Blocks() {
			others += "," + l.quoted
		}
	}
	if others == "" {
		return first.problem
	}
	return problemNaming(first.quoted + others)
}

func problemNaming(quoted string) string {
	return problemStart + `,"violated-policies":[` + quoted + "]}\n"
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
	if errors.Is(err, ErrUnavailable) || isCallersEnd(r, err) {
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
		slog.ErrorContext(r.Context(), "ratelimit: could not apply a limit", "error", text)
	})
}
