// Package outline lets the command see inside a policy file, which package policy has no API for.
package outline

import (
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// Load is policy.Load with a policy.Config, for a file that may name any key. It gets the function of
// each key that is not built in from keyNamed. Where that is nil, Choose leaves out the key's limits.
// Package policy sets it when it is imported.
var Load func(path string, config any, keyNamed func(name string) ratelimit.KeyFunc) (*Policy, error)

// Fold returns one spelling for all that a file may use for a key's name. Package policy sets it too.
var Fold func(name string) string

// Policy is a loaded file. Its lists are in the file's order.
type Policy struct {
	Limits       []*Limit
	Routes       []Route // The default comes last.
	Exceptions   []Exception
	HasPlans     bool
	NamesCallers bool // Some exception does.

	// KnowsPlan reports whether the file has the plan, as a request may spell it.
	KnowsPlan func(name string) bool
	// Choose and Options are what the policy's middleware is made of. Choose is for one goroutine.
	Choose  func(*http.Request) Choice
	Options []ratelimit.MiddlewareOption
}

// Choice is what a policy does with a request.
type Choice struct {
	Rules    []ratelimit.Rule
	Route    int // an index of Routes
	IsDenied bool
}

// Limit is a named limit.
type Limit struct {
	Name        string
	Limiter     ratelimit.Limiter // that of its rules, at the size as defined
	Description string            // such as "5 per minute, failures only"
	Keys        []string          // what it counts by: caller, address, all, or the application's keys
	Sizes       []Size            // The first is as defined, and the others are those of plans and exceptions.
	IsLifted    bool              // Some plan or exception is free of it.
	Ban         time.Duration

	InFlight, FailuresOnly, DryRun bool
}

// Size is a limit at one size.
type Size struct {
	Line      int
	Algorithm string
	Quota     int64
	Burst     int64         // the most that a key can spend at once
	Window    time.Duration // 0 for requests in flight, and the shortest that a month can be
}

// Route is a pattern with what its requests are charged.
type Route struct {
	Pattern string // empty for the default
	Line    int
	Charges []Charge
}

// Charge is what a route asks of one limit.
type Charge struct {
	Limit    *Limit
	Cost     int64
	Headroom int
	Estimate bool
}

// Exception tells of an exception, without saying whom it is for.
type Exception struct {
	Line  int
	Until time.Time // zero if it does not end
}

// IsBuiltIn reports whether a key needs no function in policy.Config.Keys.
func IsBuiltIn(key string) bool { return key == "caller" || key == "address" || key == "all" }

// Index returns where keys has the named one in any spelling, or -1.
func Index(keys []string, name string) int {
	return slices.IndexFunc(keys, func(key string) bool { return Fold(key) == Fold(name) })
}

// Keys returns the keys that the application has to supply.
func (p *Policy) Keys() (keys []string) {
	for _, l := range p.Limits {
		keys = append(keys, l.Keys...)
	}
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), IsBuiltIn)
}
