package ratelimit

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/header"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
)

// This file keeps a response's rate-limit headers right when another server writes the response.

// Gateway wraps a proxy, such as an httputil.ReverseProxy, and goes inside all the limits:
//
//	limit(ratelimit.Gateway(proxy))
//
// The response then has one value in each rate-limit header, which tells of the tighter of your limit
// and the upstream's. Without Gateway the upstream's headers are added to yours, and a 1xx response
// removes yours. If no limit has set a header, the upstream's pass unchanged. It panics if proxy is nil.
func Gateway(proxy http.Handler) http.Handler {
	if proxy == nil {
		panic(errorf("Gateway needs a handler"))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		merger := header.SetAside(w.Header())
		if merger == nil {
			proxy.ServeHTTP(w, r)
			return
		}
		g := &gatewayWriter{merger: merger}
		g.ResponseWriter, g.Hook = w, g
		defer g.NoteSent(http.StatusOK) // The proxy may return or panic without having sent anything.
		proxy.ServeHTTP(g, r)
	})
}

// gatewayWriter merges the headers just before they are sent.
type gatewayWriter struct {
	httpwrap.StatusWriter
	merger *header.Merger
}

// WillSend implements httpwrap.Hook.
func (g *gatewayWriter) WillSend(status int) {
	g.merger.Merge(g.ResponseWriter.Header(), status, time.Now())
}

// Header merges on each call after a hijack. For a 101, ReverseProxy takes over the connection, adds the
// upstream's headers, and then asks for the headers again to write them itself.
func (g *gatewayWriter) Header() http.Header {
	if g.IsHijacked() {
		g.WillSend(http.StatusSwitchingProtocols)
	}
	return g.ResponseWriter.Header()
}
