// Package admin serves a page for operators. It shows who is hitting the limits, and lets them look up a
// client, reset a count and lift a ban. The same data is available as JSON. docs/admin.md is the manual.
//
// A [Tracker] records what the middleware does, and [New] makes a page that shows it.
package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/inspect"
	"github.com/ratelimit/ratelimit/internal/track"
	"github.com/ratelimit/ratelimit/policy"
)

// Tracker remembers this process's recent traffic, in bounded memory. Make one with [NewTracker].
// There is nothing to close.
type Tracker struct{ history *track.Tracker }

// NewTracker returns a Tracker that has seen nothing.
func NewTracker() *Tracker { return &Tracker{track.New()} }

// Option makes a middleware report to t. Give it to any number of middlewares, or put it in
// policy.Config.Options. It works beside [ratelimit.WithObserver].
func (t *Tracker) Option() ratelimit.MiddlewareOption {
	return inspect.Root.TrackOption(t.history)
}

// Config describes a page. It needs Authorize, Tracker, and Policy or Limiters or both.
type Config struct {
	// Authorize decides each request to the page. A rejected request gets a 403. The operator's name is
	// logged with each change.
	Authorize func(*http.Request) (operator string, ok bool)
	// Tracker supplies the charts, the clients and the bans.
	Tracker *Tracker

	// Policy is the policy whose limits are shown. The page follows its reloads.
	Policy *policy.Policy
	// Limiters are the limits that are made in code.
	Limiters []ratelimit.Limiter

	// Label returns a name to show and log for a key of the named limit, or "" to show a fingerprint.
	// It is called while a page is made, and never for a client's address. For a joined key it is called
	// with each part.
	Label func(ctx context.Context, limit, key string) string
	// Logger gets a line for each change. Nil means the default logger.
	Logger *slog.Logger
}

// New returns the page's handler. It ignores the request's path, so it can be mounted anywhere.
func New(config Config) (http.Handler, error) {
	switch {
	case config.Authorize == nil:
		return nil, errors.New("admin: Config.Authorize is nil, and the page must not be open to all")
	case config.Tracker == nil || config.Tracker.history == nil:
		return nil, errors.New("admin: Config.Tracker must come from NewTracker")
	case config.Policy == nil && len(config.Limiters) == 0:
		return nil, errors.New("admin: Config needs a Policy or Limiters, to look clients up in")
	case slices.Contains(config.Limiters, nil):
		return nil, errors.New("admin: one of Config.Limiters is nil")
	}
	config.Limiters = slices.Clone(config.Limiters)
	return &page{Config: config, history: config.Tracker.history, secret: rand.Text()}, nil
}

// page is the handler that New returns.
type page struct {
	Config
	history     *track.Tracker
	secret      string // the HMAC key of the fingerprints
	crossOrigin http.CrossOriginProtection
	lookups     lookups
}

// policies reads a policy without asking its store, which may be down.
var policies = inspect.Policies.(interface {
	InForce(*policy.Policy) inspect.Policy
	LimitsOf(*policy.View) []inspect.PolicyLimit
})

// policyInForce returns the zero value if there is no policy.
func (p *page) policyInForce() inspect.Policy {
	if p.Policy == nil {
		return inspect.Policy{}
	}
	return policies.InForce(p.Policy)
}

// limit is a limiter, with its description on the page.
type limit struct {
	track.Limit
	description string // empty unless it is a policy's
}

// limitOf describes a limiter, which may have to be read for that.
func limitOf(ctx context.Context, limiter ratelimit.Limiter) track.Limit {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return inspect.Root.LimitOf(ctx, limiter)
}

func readUsage(ctx context.Context, l track.Limit, key string) (ratelimit.Usage, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return ratelimit.ReadUsage(ctx, limiterOf(l), key)
}

func limitOfPolicy(ctx context.Context, l inspect.PolicyLimit) limit {
	found := track.Limit{Name: l.Name}
	if l.Limiter != nil {
		found = limitOf(ctx, l.Limiter)
	}
	found.DryRun = l.DryRun
	return limit{found, l.Description}
}

func (p *page) limitsInCode(ctx context.Context) (limits []limit) {
	for _, l := range p.Limiters {
		limits = append(limits, limit{Limit: limitOf(ctx, l)})
	}
	return limits
}

// limiterOf returns nil for a denial, and for a limit that does not apply to the client.
func limiterOf(l track.Limit) ratelimit.Limiter {
	limiter, _ := l.Limiter.(ratelimit.Limiter)
	return limiter
}
