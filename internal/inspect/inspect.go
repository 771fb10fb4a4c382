// Package inspect lets the module's other packages see what middleware options set. Options are opaque
// to users, so this is not in the root package's API.
package inspect

import "github.com/ratelimit/ratelimit/internal/forwarded"

// Settings is what a list of options comes to.
type Settings struct {
	ClientIP any             // a ratelimit.ClientIP, which this package cannot import
	Trust    forwarded.Trust // how that finds a request's client
	HasKey   bool            // whether the default key is other than the address
	// ReportDenial is a func(r *http.Request, refusal ratelimit.Event, isOfCaller bool). It tells the
	// observer and the tracker of a request that was refused before it reached the middleware.
	ReportDenial any
}

// Options reads a []ratelimit.MiddlewareOption. The root package sets it when it is imported.
var Options func(options any) Settings
