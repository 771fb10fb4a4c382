// Command server is the program that the compatibility tests build twice: from the first release and from
// this tree. So it may use only what the first release exported.
//
// It listens on loopback and prints its URL. The headers of a request say who sends it, at what time,
// and what the handler does:
//
//	Peer                   the address and port that the request comes from
//	Caller, Plan, Account  who sends it
//	At                     the time, in RFC 3339, if the server has -fake-clock
//	Status                 the status to answer with
//	Cost                   the actual cost, which the handler settles
//	Overlap                how many more copies of the request to serve while the handler runs
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"
	_ "time/tzdata" // The tests name a time zone.

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/redisstore"
)

var (
	policyPath = flag.String("policy", "", "enforce this policy `file`, and not the limits that are made in code")
	redisAddr  = flag.String("redis", "", "keep the counts in the Redis at this `address`")
	fakeClock  = flag.Bool("fake-clock", false, "take the time from each request's At header")
)

func main() {
	flag.Parse()
	store := must(ratelimit.NewMemoryStore(0))
	if *redisAddr != "" {
		// A fallback to memory would hide that two servers do not share a count.
		store = redisstore.New(redis.NewClient(&redis.Options{Addr: *redisAddr}),
			redisstore.WithOutage(redisstore.FailClosed), redisstore.WithTimeout(30*time.Second))
	}
	s := new(server)
	s.clock.set(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	var clock ratelimit.Clock
	if *fakeClock {
		clock = &s.clock
	}
	if *policyPath != "" {
		s.limited = s.limitByPolicy(store, clock)
	} else {
		s.limited = s.limitInCode(store, clock)
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, s))
}

type server struct {
	clock   jumpingClock
	limited http.Handler
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if *fakeClock {
		s.clock.set(must(time.Parse(time.RFC3339Nano, r.Header.Get("At"))))
	}
	r.RemoteAddr = r.Header.Get("Peer")
	s.limited.ServeHTTP(w, r)
}

// handle is the handler behind the limits. Its response has the time at which it ran, which shows any wait.
func (s *server) handle(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Served-At", s.clock.Now().Format(time.RFC3339Nano))
	if more, _ := strconv.Atoi(r.Header.Get("Overlap")); more > 0 {
		next, response := r.Clone(context.Background()), httptest.NewRecorder()
		next.Header.Set("Overlap", strconv.Itoa(more-1))
		s.limited.ServeHTTP(response, next)
		w.Header().Set("Overlapped", fmt.Sprint(response.Code, " ", response.Header().Get("Overlapped")))
	}
	if cost, err := strconv.ParseInt(r.Header.Get("Cost"), 10, 64); err == nil {
		w.Header().Set("Settled", strconv.FormatBool(ratelimit.Settle(r.Context(), cost) == nil))
	}
	w.WriteHeader(must(strconv.Atoi(r.Header.Get("Status"))))
}

// limitByPolicy also serves the published limits, at /published.
func (s *server) limitByPolicy(store ratelimit.Store, clock ratelimit.Clock) http.Handler {
	limits := must(policy.Load(*policyPath, policy.Config{
		Store: store, Clock: clock,
		Caller: func(r *http.Request) (string, error) { return r.Header.Get("Caller"), nil },
		Plan:   func(r *http.Request) string { return r.Header.Get("Plan") },
		Keys:   map[string]ratelimit.KeyFunc{"account": ratelimit.KeyByHeader("Account")},
	}))
	mux := http.NewServeMux()
	mux.Handle("/", limits.Middleware(http.HandlerFunc(s.handle)))
	mux.HandleFunc("/published", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, limits.Markdown(), limits.JSON()) })
	return mux
}

// limitInCode serves the same paths with the same limits as testdata/shared.yaml.
func (s *server) limitInCode(store ratelimit.Store, clock ratelimit.Clock) http.Handler {
	const quota, window = 6, 1000 * time.Hour
	options := func(name string, more ...ratelimit.Option) []ratelimit.Option {
		if clock != nil {
			more = append(more, ratelimit.WithClock(clock))
		}
		return append(more, ratelimit.WithStore(store), ratelimit.WithName(name))
	}
	mux := http.NewServeMux()
	route := func(path string, l ratelimit.Limiter, opts ...ratelimit.MiddlewareOption) {
		mux.Handle(path, ratelimit.Middleware(l, opts...)(http.HandlerFunc(s.handle)))
	}
	paris := must(time.LoadLocation("Europe/Paris"))
	account := ratelimit.KeyByHeader("Account")
	route("/token_bucket", must(ratelimit.NewTokenBucket(quota, window, options("token")...)))
	route("/leaky_bucket", must(ratelimit.NewLeakyBucket(quota, window, options("leaky", ratelimit.WithBurst(1))...)))
	route("/fixed_window", must(ratelimit.NewFixedWindow(quota, window, options("fixed")...)))
	route("/sliding_log", must(ratelimit.NewSlidingLog(quota, window, options("log")...)))
	route("/sliding_counter", must(ratelimit.NewSlidingCounter(quota, window, options("counter")...)))
	route("/day", must(ratelimit.NewCalendarWindow(quota, ratelimit.Day, paris, options("day")...)))
	route("/month", must(ratelimit.NewCalendarWindow(quota, ratelimit.Month, time.UTC, options("month")...)))
	route("/ban", must(ratelimit.NewSlidingLog(quota, window, options("ban", ratelimit.WithBan(2*window))...)))
	route("/account", must(ratelimit.NewTokenBucket(quota, window, options("account")...)), ratelimit.WithKey(account))
	route("/joined", must(ratelimit.NewTokenBucket(quota, window, options("joined")...)),
		ratelimit.WithKey(ratelimit.JoinKeys(account, ratelimit.KeyByIP())))
	return mux
}

// jumpingClock stands still until it is set. It ends a sleep at once, by jumping to the end of it.
type jumpingClock struct{ unixNano atomic.Int64 }

func (c *jumpingClock) set(t time.Time) { c.unixNano.Store(t.UnixNano()) }

func (c *jumpingClock) Now() time.Time { return time.Unix(0, c.unixNano.Load()).UTC() }

func (c *jumpingClock) SleepUntil(ctx context.Context, t time.Time) error {
	if ctx.Err() == nil && t.After(c.Now()) {
		c.set(t)
	}
	return ctx.Err()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
