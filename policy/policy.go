// Package policy turns a YAML or JSON file of limits, plans and routes into middleware. The file
// can be reloaded under traffic, and its limits published. docs/policy.md describes the format.
package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/inspect"
)

// Config is what the application supplies. The zero value limits every caller by address, in memory.
// Its functions can be called several times for one request, so they should only read what the
// middleware that authenticates has found.
type Config struct {
	// Caller says who is calling, or "" for someone unknown, who is then counted by address. It must
	// return only what has been authenticated: each value has a quota, and may have an exception.
	Caller ratelimit.KeyFunc
	// Plan names the caller's plan. For "" or "default" the caller gets the default limits, which are
	// those of the file's limits section. A plan that the file does not have gets them too, and a warning
	// is logged once for each load.
	Plan func(*http.Request) string
	// Customer looks up a caller's plan, own quotas and billing date. It needs Caller. It is called at most
	// once for a request. It is not called for an unknown caller, or for a request that is exempt or denied.
	// Its answer is not cached, so a slow lookup needs its own cache and timeout.
	//
	// If it fails, the request gets a 503 and is charged nothing. The error's text is never logged or sent.
	Customer func(ctx context.Context, caller string) (Customer, error)
	// Keys are more keys that the file may name, in addition to caller, address and all.
	Keys map[string]ratelimit.KeyFunc

	// Store keeps the counts, by default in memory. An in_flight limit uses it only with all_servers,
	// and otherwise counts in each process.
	Store ratelimit.Store
	// Clock replaces the store's clock, and decides when an exception has ended.
	Clock ratelimit.Clock
	// Logger replaces the default logger, for the reloads, the middleware and the store.
	Logger *slog.Logger
	// Options configure the middleware. If the file sets the same thing, the file wins. For WithClientIP
	// that is decided for each field. Caller, if it is set, overrides WithKey.
	Options []ratelimit.MiddlewareOption
	// FS is where the file is read from. Nil means the operating system's files.
	FS fs.FS
}

// Policy enforces the limits of a file. It is safe for concurrent use.
type Policy struct {
	path    string
	config  Config
	keys    map[string]ratelimit.KeyFunc // by folded name
	inCode  inspect.Settings             // what config.Options set
	memory  ratelimit.Store
	inForce atomic.Pointer[table]
	// keyNamed is set only for the command, which has no application. It supplies whatever key the file names.
	keyNamed func(name string) ratelimit.KeyFunc

	mu    sync.Mutex // is held while loading, and guards tried
	tried snapshot   // the file as it was last loaded or rejected
}

// Load reads the policy at path. An error in the file names the line and what was expected there.
func Load(path string, config Config) (*Policy, error) { return load(path, config, nil) }

func load(path string, config Config, keyNamed func(string) ratelimit.KeyFunc) (*Policy, error) {
	if config.Customer != nil && config.Caller == nil {
		return nil, errors.New("policy: Config.Customer needs Config.Caller, to know whom to look up")
	}
	keys, err := namedKeys(config)
	if err != nil {
		return nil, err
	}
	memory, err := ratelimit.NewMemoryStore(0)
	if err != nil {
		return nil, err
	}
	config.Store, config.Options = cmp.Or(config.Store, memory), slices.Clone(config.Options)
	p := &Policy{path: path, config: config, keys: keys, keyNamed: keyNamed, inCode: inspect.Options(config.Options), memory: memory}
	if err := p.Reload(); err != nil {
		return nil, err
	}
	return p, nil
}

// Reload reads the file again, and puts it in force in one step. Counts and bans are kept for the
// limits whose name, algorithm and window remain. After an error the old policy stays in force.
func (p *Policy) Reload() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.apply(p.read())
}

// Middleware charges each request the limits that are in force when it arrives.
func (p *Policy) Middleware(next http.Handler) http.Handler {
	type wrapped struct {
		table   *table
		handler http.Handler
	}
	var latest atomic.Pointer[wrapped] // saves wrapping next again for every request
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		current := latest.Load()
		if t := p.inForce.Load(); current == nil || current.table != t {
			current = &wrapped{t, t.wrap(next)}
			latest.Store(current)
		}
		current.handler.ServeHTTP(w, r)
	})
}

// Limiter returns the limiter now in force for a named limit on a plan. It reports false if there is no
// such limit, or if it is unlimited on that plan.
//
// It knows nothing of exceptions, or of a customer's quotas and anchor, which can have other counts.
// To read a client's usage, reset it or lift its ban, use [Policy.Lookup].
func (p *Policy) Limiter(name, plan string) (ratelimit.Limiter, bool) {
	t := p.inForce.Load()
	if l := resize(t.limits[canonicalName(name)], t.planNamed(plan)); l != nil {
		return l.limiter, true
	}
	return nil, false
}

// snapshot is the file at one moment, or why it could not be read.
type snapshot struct {
	text string
	err  error
}

func (s snapshot) equal(other snapshot) bool {
	return s.text == other.text && fmt.Sprint(s.err) == fmt.Sprint(other.err)
}

func (p *Policy) read() snapshot {
	var f fs.File
	var err error
	if p.config.FS != nil {
		f, err = p.config.FS.Open(p.path)
	} else {
		f, err = os.Open(p.path)
	}
	if err != nil {
		return snapshot{err: err}
	}
	var text strings.Builder
	if info, err := f.Stat(); err == nil {
		text.Grow(int(min(max(info.Size(), 0), maxFileBytes+1)))
	}
	_, err = io.Copy(&text, io.LimitReader(f, maxFileBytes+1))
	return snapshot{text.String(), errors.Join(err, f.Close())}
}

// apply puts s in force if it is a good policy. The caller holds p.mu.
func (p *Policy) apply(s snapshot) error {
	p.tried = s
	if s.err != nil {
		return fmt.Errorf("policy: %w", s.err)
	}
	t, err := p.compile(s.text)
	if err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	p.inForce.Store(t)
	return nil
}
