// Package replay runs a policy on the requests of an access log, and counts what it does to them.
//
// The decisions are those of the real policy, middleware and engine. Only time is simulated: one
// goroutine moves a clock from event to event, so a day's queues take no time to wait out.
package replay

import (
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/hook"
	"github.com/ratelimit/ratelimit/internal/inspect"
	"github.com/ratelimit/ratelimit/internal/outline"
	"github.com/ratelimit/ratelimit/policy"
)

// Config says what to replay.
type Config struct {
	Policy string // the file's path
	FS     fs.FS  // holds the file; nil for the operating system

	Format accesslog.Format
	// KeyNames has the policy's name for each of Format.Keys.
	KeyNames []string
	// Reorder is how far out of order a line may be.
	Reorder time.Duration
	// RanPolicy says that the server which wrote the log ran the policy, so its durations include the waits.
	RanPolicy bool
	// ShowCallers says that callers are names, and not credentials.
	ShowCallers bool
	// Top is how many clients the report lists.
	Top int
}

// replay is one run.
type replay struct {
	Config
	policy  *outline.Policy
	proxies *Proxies
	store   *timedStore
	// assumesProxy is set if the policy trusts no proxy, and yet a forwarded address is to be read.
	assumesProxy bool

	schedule
	newExchange func() hook.Exchange
	choice      outline.Choice // of the latest request
	counts      *counts
}

// Run replays the logs.
func Run(sources []accesslog.Source, config Config) (*Report, error) {
	p := &replay{Config: config}
	if err := p.load(); err != nil {
		return nil, err
	}
	if p.Format.Forwarded != "" && !p.proxies.areTrusted() {
		p.assumesProxy = true
		if err := p.load(OneProxy); err != nil {
			return nil, err
		}
	}
	if err := p.checkKeys(); err != nil {
		return nil, err
	}
	p.newExchange, p.counts = inspect.Root.Exchanges(p.choose, p.policy.Options), newCounts(p)
	summary, err := accesslog.Read(sources, p.Format, p.Reorder, p.arrive)
	if err != nil {
		return nil, err
	}
	p.runUntil(never)
	if p.err != nil {
		return nil, p.err
	}
	return p.report(sources, summary), nil
}

func (p *replay) load(options ...ratelimit.MiddlewareOption) (err error) {
	p.store = newTimedStore()
	p.policy, err = outline.Load(p.Policy, policy.Config{
		Caller:  func(r *http.Request) (string, error) { return entryOf(r).Caller, nil },
		Plan:    func(r *http.Request) string { return entryOf(r).Plan },
		Store:   p.store,
		Clock:   p.store,
		Logger:  slog.New(slog.DiscardHandler),
		Options: options,
		FS:      p.FS,
	}, p.keyNamed)
	if err == nil {
		p.proxies = NewProxies(p.policy.Options...)
	}
	return err
}

// keyIndex returns the index of the named key in Entry.Keys, or -1.
func (p *replay) keyIndex(name string) int { return outline.Index(p.KeyNames, name) }

func (p *replay) keyNamed(name string) ratelimit.KeyFunc {
	i := p.keyIndex(name)
	if i < 0 {
		return nil
	}
	return func(r *http.Request) (string, error) { return entryOf(r).Keys[i], nil }
}

// missingKeys returns the keys of l for which the user has named no field.
func (p *replay) missingKeys(l *outline.Limit) []string {
	return slices.DeleteFunc(slices.Clone(l.Keys), func(key string) bool { return outline.IsBuiltIn(key) || p.keyIndex(key) >= 0 })
}

// checkKeys rejects a field for a key that the policy does not have.
func (p *replay) checkKeys() error {
	for _, name := range p.KeyNames {
		if outline.Index(p.policy.Keys(), name) < 0 {
			return fmt.Errorf("the policy has no key of the application's named %q: it has [%s]", name, strings.Join(p.policy.Keys(), ", "))
		}
	}
	return nil
}

func (p *replay) choose(r *http.Request) []ratelimit.Rule {
	p.choice = p.policy.Choose(r)
	return p.choice.Rules
}
