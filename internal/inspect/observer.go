package inspect

// This file lets a package that answers a request itself report that as the middleware would.

// Observer returns the func(*http.Request, ratelimit.Event) that a []ratelimit.MiddlewareOption sets,
// which may be nil. The root package sets it when it is imported.
var Observer func(options any) any
