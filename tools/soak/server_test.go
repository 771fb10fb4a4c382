package soak

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/rpc"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/tools/pgtest"
)

// This file is a server process: the test binary, started again. It takes orders over net/rpc on its standard
// input and output, and serves each as a request through a policy's middleware. It ends when its input does.

// serverVariable holds the Settings as JSON, and makes the test binary a server.
const serverVariable = "RATELIMIT_SOAK_SERVER"

// Settings configure a server.
type Settings struct {
	IsPostgres       bool
	Addr, PolicyPath string
	Timeout          time.Duration
	// Anchor starts the billing month, so that none ends during the soak.
	Anchor time.Time
}

// Billing says how a handler pays for its request.
type Billing string

const (
	flat    Billing = "flat"    // 1 unit
	settled Billing = "settled" // It calls Settle with the order's units.
	spent   Billing = "spent"   // It calls Spend for each of the order's units.
	failed  Billing = "failed"  // It answers 401, which costs 1 unit.
	passed  Billing = "passed"  // It answers 200, which is refunded.
	opening Billing = "opening" // It is like settled, on a route with only the one limit.
)

// Order describes a request.
type Order struct {
	Limit, Key string
	Billing    Billing
	Units      int64
	// Hold is how long the handler runs. The client hangs up after Patience, unless that is 0.
	Hold, Patience time.Duration
	// Notice is the share of the limit whose crossing is counted.
	Notice float64
}

// Outcome is what became of an order. The times are Unix nanoseconds.
type Outcome struct {
	Start, HandlerStart, HandlerEnd, End int64
	Status                               int
	RetryAfter, Delay                    time.Duration
	Cost                                 int64
	Crossings                            int
	HasWaited                            bool
	// WithoutStore is set if the fallback decided the request, or may have decided one of its Spend calls.
	WithoutStore bool
	// StoreErr is why the store was not used, and Err is an error that the handler got.
	StoreErr, Err string
}

// Vitals describe a server at rest.
type Vitals struct{ HeapKiB, Goroutines int64 }

type flushingStore interface {
	ratelimit.Store
	Flush(context.Context) error
}

// Server is the receiver of the remote calls.
type Server struct {
	store   flushingStore
	policy  *policy.Policy
	handler http.Handler
	log     lineCounter
	isBusy  atomic.Bool
}

// lineCounter counts log lines. The store logs one when an outage starts and one when it ends.
type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

// job is an order in progress, in the request's context.
type job struct {
	Order
	*Outcome
}

type jobKey struct{}

func jobOf(r *http.Request) job { return r.Context().Value(jobKey{}).(job) }

type pipes struct {
	io.Reader
	io.WriteCloser
}

func runServer(text string) error {
	var settings Settings
	if err := json.Unmarshal([]byte(text), &settings); err != nil {
		return err
	}
	s, _, err := newServer(settings)
	if err != nil {
		return err
	}
	if err := rpc.Register(s); err != nil {
		return err
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	return nil
}

// newServer returns a server whose store has the default options, but for the timeout.
func newServer(settings Settings) (s *Server, client io.Closer, err error) {
	s = new(Server)
	if settings.IsPostgres {
		db := must(sql.Open("pgx", pgtest.URL("postgres", settings.Addr)))
		client = db
		s.store, err = sqlstore.Postgres(context.Background(), db, sqlstore.WithTimeout(settings.Timeout))
	} else {
		rdb := redis.NewClient(&redis.Options{Addr: settings.Addr})
		client, s.store = rdb, redisstore.New(rdb, redisstore.WithTimeout(settings.Timeout))
	}
	if err != nil {
		return nil, nil, err
	}
	s.policy, err = policy.Load(settings.PolicyPath, policy.Config{
		Caller: func(r *http.Request) (string, error) { return jobOf(r).Key, nil },
		Customer: func(context.Context, string) (policy.Customer, error) {
			return policy.Customer{Anchor: settings.Anchor}, nil
		},
		Store:   s.store,
		Logger:  slog.New(slog.NewTextHandler(&s.log, nil)),
		Options: []ratelimit.MiddlewareOption{ratelimit.WithObserver(observe)},
	})
	if err != nil {
		return nil, nil, err
	}
	s.handler = s.policy.Middleware(http.HandlerFunc(s.handle))
	return s, client, nil
}

func observe(r *http.Request, e ratelimit.Event) {
	j := jobOf(r)
	if e.Outcome == ratelimit.StoreFailed {
		j.WithoutStore, j.StoreErr = true, e.Err.Error()
	}
	if e.Outcome == ratelimit.Delayed {
		j.HasWaited, j.Delay = true, e.Decision.Delay
	}
	if e.Name == j.Limit && e.Crossed(j.Notice) {
		j.Crossings++
	}
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	j := jobOf(r)
	j.HandlerStart = time.Now().UnixNano()
	time.Sleep(j.Hold)
	var err error
	switch j.Billing {
	case flat:
		j.Cost = 1
	case failed:
		j.Cost = 1
		w.WriteHeader(http.StatusUnauthorized)
	case passed:
		w.WriteHeader(http.StatusOK)
	case settled, opening:
		j.Cost = j.Units
		err = ratelimit.Settle(r.Context(), j.Units)
	case spent:
		err = s.stream(r.Context(), j)
	}
	if err != nil {
		j.Err = err.Error()
	}
	j.HandlerEnd = time.Now().UnixNano()
}

// stream spends the order's units one by one, until one is refused or the client hangs up.
func (s *Server) stream(ctx context.Context, j job) error {
	lines, wasDown := s.log.Load(), s.store.Stats().Outage
	defer func() { j.WithoutStore = j.WithoutStore || wasDown || s.store.Stats().Outage || s.log.Load() != lines }()
	for j.Cost < j.Units {
		d, err := ratelimit.Spend(ctx, 1)
		if err != nil && ctx.Err() == nil {
			return err
		} else if !d.Allowed {
			break
		}
		j.Cost++
	}
	return nil
}

// Serve runs one request.
func (s *Server) Serve(order Order, outcome *Outcome) error {
	ctx, hangUp := context.WithCancel(context.WithValue(context.Background(), jobKey{}, job{order, outcome}))
	defer hangUp()
	if order.Patience > 0 {
		defer time.AfterFunc(order.Patience, hangUp).Stop()
	}
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/"+order.Limit+"/"+string(order.Billing), nil)
	outcome.Start = time.Now().UnixNano()
	s.handler.ServeHTTP(w, r)
	outcome.End, outcome.Status = time.Now().UnixNano(), w.Code
	seconds, _ := strconv.Atoi(w.Header().Get("Retry-After")) // An admission has none.
	outcome.RetryAfter = time.Duration(seconds) * time.Second
	return nil
}

// Reload reads the policy file again.
func (s *Server) Reload(bool, *bool) error { return s.policy.Reload() }

// Reset forgets the usage and the bans of a key.
func (s *Server) Reset(key string, _ *bool) error {
	view, err := s.policy.Lookup(context.Background(), policy.Client{Caller: key})
	if err != nil {
		return err
	}
	return view.Reset(context.Background())
}

// IsDown tells whether there is an outage.
func (s *Server) IsDown(_ bool, isDown *bool) error {
	*isDown = s.store.Stats().Outage
	return nil
}

// Flush waits until the store has everything.
func (s *Server) Flush(bool, *bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return s.store.Flush(ctx)
}

// SetBusy starts or stops goroutines that compete for the CPUs.
func (s *Server) SetBusy(isBusy bool, _ *bool) error {
	s.isBusy.Store(isBusy)
	for range runtime.GOMAXPROCS(0) {
		go func() {
			for block := make([]byte, 16<<10); s.isBusy.Load(); {
				block[0] = sha256.Sum256(block)[0]
			}
		}()
	}
	return nil
}

// Measure collects the garbage, and describes what is left.
func (s *Server) Measure(_ bool, vitals *Vitals) error {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	*vitals = Vitals{int64(stats.HeapAlloc >> 10), int64(runtime.NumGoroutine())}
	return nil
}
