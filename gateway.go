package ratelimit

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/header"
	"github.com/ratelimit/ratelimit/internal/httpwrap"
)

// This file merges a limit's headers with those of an upstream server.

// Gateway wraps a proxy, such as an httputil.ReverseProxy, whose upstream may send rate-limit headers too.
// Put it inside all your limits:
//
//	limit(ratelimit.Gateway(proxy))
//
// Each rate-limit header then has one value, which shows the tighter of your limit and the upstream's.
// Without Gateway, the upstream's values are added to yours, and a 1xx response removes yours.
// If none of your limits has set a header, the upstream's pass unchanged. Gateway panics if proxy is nil.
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

// Header returns the headers. After a hijack it merges them first, because no WriteHeader follows: for a 101,
// ReverseProxy hijacks the connection, adds the upstream's headers, and calls Header again to write them itself.
func (g *gatewayWriter) Header() http.Header {
	if g.IsHijacked() {
		g.WillSend(http.StatusSwitchingProtocols)
	}
	return g.ResponseWriter.Header()
}
