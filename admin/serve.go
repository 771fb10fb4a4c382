package admin

// This file answers requests. It reads only the URL's query, and every link and redirect is only a query.
// That is why the page works under any path.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// requestTimeout bounds all that one request asks of the stores and the application.
	requestTimeout = 10 * time.Second
	// readTimeout bounds one read of a limiter, so that a limiter which hangs leaves time for the others.
	readTimeout  = 2 * time.Second
	maxFormBytes = 16 << 10
)

var securityHeaders = map[string]string{
	"Cache-Control":           "no-store",
	"Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	// With no-referrer a browser would send "Origin: null". Over plain HTTP, the cross-site check needs the origin.
	"Referrer-Policy":        "same-origin",
	"X-Content-Type-Options": "nosniff",
	"X-Frame-Options":        "DENY",
}

// problem is why a request has failed, in words that hold no key.
type problem struct {
	status int
	Text   string `json:"error"`
}

// storeProblem leaves out the text of err, since a user's limiter may have put a key in it.
func storeProblem(err error) *problem {
	if errors.Is(err, ratelimit.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) {
		return &problem{http.StatusServiceUnavailable, "The store cannot be reached."}
	}
	return &problem{http.StatusInternalServerError, fmt.Sprintf("The limiter failed with a %T.", err)}
}

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range securityHeaders {
		w.Header().Set(name, value)
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	operator, isAuthorized := p.Authorize(r)
	if !isAuthorized || p.crossOrigin.Check(r) != nil {
		http.Error(w, http.StatusText(http.StatusForbidden), http.StatusForbidden)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	query := r.URL.Query()
	out := response{w, query.Get("format") == "json"}

	var failure *problem
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		failure = p.show(ctx, out, query)
	case http.MethodPost:
		failure = p.act(ctx, out, r, operator)
	default:
		w.Header().Set("Allow", "GET, HEAD, POST")
		failure = &problem{http.StatusMethodNotAllowed, "The page takes only GET, HEAD and POST."}
	}
	if failure != nil {
		out.write(failure.status, "problem", failure)
	}
}

func (p *page) show(ctx context.Context, out response, query url.Values) *problem {
	switch {
	case query.Has("asset"):
		return out.writeAsset(query.Get("asset"))
	case !query.Has("client") && !query.Has("lookup"):
		out.write(http.StatusOK, "overview", p.overview(ctx))
		return nil
	}
	s, failure := p.subjectOf(query)
	if failure != nil {
		return failure
	}
	report, failure := p.report(ctx, s)
	if failure != nil {
		return failure
	}
	if !out.isJSON {
		report.Done = p.lookups.takeNotice(query.Get("lookup"))
	}
	out.write(http.StatusOK, "client", report)
	return nil
}

// act does what a POST asks, and redirects to the client that it concerns.
func (p *page) act(ctx context.Context, out response, r *http.Request, operator string) (failure *problem) {
	if err := r.ParseForm(); err != nil {
		return &problem{http.StatusBadRequest, "The form is malformed, or longer than 16 KiB."}
	}
	// Request.FormValue prefers the form, so Authorize could be shown one action while the URL has another.
	if r.PostForm.Has("do") {
		return &problem{http.StatusBadRequest, "The field do belongs in the URL, not in the form."}
	}
	query := r.URL.Query()
	action := query.Get("do")
	change, isChange := changes[action]
	var s subject
	switch {
	case action == "lookup":
		s, failure = p.subjectOfForm(r.PostForm)
	case isChange:
		s, failure = p.subjectOf(query)
		if failure == nil {
			failure = p.apply(ctx, change, s, r.PostForm.Get("count"), operator)
		}
	default:
		failure = &problem{http.StatusBadRequest, "A POST needs do=lookup, do=reset or do=lift in its URL."}
	}
	if failure != nil {
		return failure
	}
	next, notice := url.Values{}, change.notice
	if out.isJSON {
		next.Set("format", "json")
		notice = ""
	}
	next.Set("lookup", p.lookups.save(s, notice))
	out.Header().Set("Location", "?"+next.Encode()) // http.Redirect would add the path, which may have been stripped.
	out.WriteHeader(http.StatusSeeOther)
	return nil
}

// response writes HTML or JSON, from the same data.
type response struct {
	http.ResponseWriter
	isJSON bool
}

// write ignores errors, which only mean that the operator has disconnected.
func (out response) write(status int, template string, data any) {
	if out.isJSON {
		out.Header().Set("Content-Type", "application/json")
		out.WriteHeader(status)
		_ = json.NewEncoder(out).Encode(data)
		return
	}
	out.Header().Set("Content-Type", "text/html; charset=utf-8")
	out.WriteHeader(status)
	_ = templates().ExecuteTemplate(out, template, data)
}

var assetTypes = map[string]string{"style.css": "text/css; charset=utf-8", "icon.svg": "image/svg+xml"}

func (out response) writeAsset(name string) *problem {
	content, err := assets.ReadFile("assets/" + name)
	if err != nil || assetTypes[name] == "" {
		return &problem{http.StatusNotFound, "There is no such asset."}
	}
	out.Header().Set("Content-Type", assetTypes[name])
	_, _ = out.Write(content)
	return nil
}
