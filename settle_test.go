package ratelimit_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func settling(t *testing.T, cost int64) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) { assert.NoError(t, ratelimit.Settle(r.Context(), cost)) }
}

func estimating(l ratelimit.Limiter, estimate int64) wrapper {
	return enforcingOne(ratelimit.Rule{Limiter: l, Cost: costing(estimate), Estimate: true})
}

func countingFailures(l ratelimit.Limiter) wrapper {
	return enforcingOne(ratelimit.Rule{Limiter: l, Refund: func(status int) bool { return status < 400 }})
}

var abortingHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })

func TestSettleOnceAfterTheClientHasGone(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(1000)
		ctx, disconnect := context.WithCancel(t.Context())
		hit(estimating(l, 400)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			assert.EqualValues(t, 600, g.left(l, testClient))
			disconnect()
			assert.ErrorIs(t, r.Context().Err(), context.Canceled)
			assert.ErrorContains(t, ratelimit.Settle(r.Context(), -7), "-7")
			assert.NoError(t, ratelimit.Settle(r.Context(), 100))
			assert.ErrorIs(t, ratelimit.Settle(r.Context(), 0), ratelimit.ErrSettled)
		})), withContext(ctx))
		assert.EqualValues(t, 900, g.left(l, testClient))
	})
}

func TestSettleUpOrNotAtAll(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(1000)
		hit(estimating(l, 400)(silentHandler))
		assert.EqualValues(t, 600, g.left(l, testClient), "the estimate stands")
		hit(estimating(l, 100)(settling(t, 250)))
		hit(estimating(l, 0)(settling(t, 50)))
		assert.EqualValues(t, 300, g.left(l, testClient))
		hit(estimating(l, 1)(settling(t, math.MaxInt64)))
		g.Advance(time.Hour)
		assert.Equal(t, 429, hit(estimating(l, 1)(silentHandler)).Code, "a cost that overflows is debt")
	})
}

func TestSettleTurnsAnOverrunIntoDebt(t *testing.T) {
	l := newRig(t).bucket(1000, time.Minute)
	hit(estimating(l, 400)(settling(t, 1300)))
	assert.Equal(t, told{429, "1000", "0", "24", "24"}, toldBy(hit(estimating(l, 100)(silentHandler))))
}

func TestSettleReachesOnlyEstimatesButThroughTheStack(t *testing.T) {
	g := newRig(t)
	outer, inner, calls := g.fixed(100, time.Minute), g.fixed(100, time.Minute), g.fixed(100, time.Minute)
	hit(estimating(outer, 50)(enforcing([]ratelimit.Rule{
		{Limiter: inner, Cost: costing(30), Estimate: true}, {Limiter: calls},
	})(settling(t, 10))))
	assert.Equal(t, []int64{90, 90, 99},
		[]int64{g.left(outer, testClient), g.left(inner, testClient), g.left(calls, testClient)})
	assert.NoError(t, ratelimit.Settle(t.Context(), 10), "an exempt request has nothing to settle")
}

func TestSettleReportsAFailureUnlessOfADryRun(t *testing.T) {
	for _, dryRun := range []bool{false, true} {
		rule := ratelimit.Rule{Limiter: stingyLimiter{newRig(t).fixed(5, time.Minute)}, Estimate: true,
			DryRun: dryRun}
		var err error
		hit(enforcingOne(rule)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			err = ratelimit.Settle(r.Context(), 3)
		})))
		assert.Equal(t, dryRun, err == nil)
	}
}

func TestHandlerKeepsTheValuesOfItsContext(t *testing.T) {
	type userKey struct{}
	var user any
	h := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { user = r.Context().Value(userKey{}) })
	hit(estimating(newRig(t).fixed(5, time.Minute), 1)(h),
		withContext(context.WithValue(t.Context(), userKey{}, 7)))
	assert.Equal(t, 7, user)
}

func TestSettleAfterTheHandlerHasReturned(t *testing.T) {
	g := newRig(t)
	l := g.fixed(100, time.Minute)
	var ctx context.Context
	hit(estimating(l, 50)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		ctx = context.WithoutCancel(r.Context())
	})))
	require.NoError(t, ratelimit.Settle(ctx, 5))
	assert.EqualValues(t, 95, g.left(l, testClient))
}

func TestRefundCountsOnlyFailures(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		synctest.Test(t, func(t *testing.T) {
			limit := countingFailures(g.perMinute(5))
			assert.Equal(t, 20, passing(limit(silentHandler), 20))

			var guesses atomic.Int64
			passingAtOnce(limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				guesses.Add(1)
				time.Sleep(time.Second) // ends once all the others are in or refused
				w.WriteHeader(http.StatusUnauthorized)
			})), 50)
			assert.EqualValues(t, 5, guesses.Load())
			assert.Equal(t, 429, hit(limit(silentHandler)).Code)
		})
	})
}

func TestNoRefundWithoutAnAnswer(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		l := g.perMinute(5)
		assert.PanicsWithValue(t, http.ErrAbortHandler, func() { hit(countingFailures(l)(abortingHandler)) })
		assert.EqualValues(t, 4, g.left(l, testClient), "a panic is a failure")

		gone, cancel := context.WithCancel(t.Context())
		cancel()
		hit(countingFailures(l)(silentHandler), withContext(gone))
		assert.EqualValues(t, 3, g.left(l, testClient), "so is silence towards a client that has gone")
		hit(countingFailures(l)(answering(200)), withContext(gone))
		assert.EqualValues(t, 3, g.left(l, testClient), "but not a success that it missed")
	})
}

func TestRefundMintsNothingInALaterWindow(t *testing.T) {
	g := newRig(t)
	l := g.fixed(2, time.Minute)
	plain := ratelimit.Middleware(l)(silentHandler)
	g.at(59 * time.Second)
	passed := 0
	hit(countingFailures(l)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		g.at(61 * time.Second)
		passed = passing(plain, 1)
	})))
	assert.Equal(t, 2, passed+passing(plain, 5))
}

func TestRefundLeavesASettledChargeAlone(t *testing.T) {
	g := newRig(t)
	rule := ratelimit.Rule{Limiter: g.fixed(100, time.Minute), Cost: costing(50), Estimate: true,
		Refund: func(int) bool { return true }}
	hit(enforcingOne(rule)(settling(t, 20)))
	hit(enforcingOne(rule)(silentHandler))
	assert.EqualValues(t, 80, g.left(rule.Limiter, testClient))
}

// stingyLimiter fails every Adjust, with the key in its error.
type stingyLimiter struct{ ratelimit.Limiter }

func (stingyLimiter) Adjust(_ context.Context, key string, _, _ int64) error { return errors.New(key) }

func TestFailedRefundIsLoggedWithoutItsKey(t *testing.T) {
	logged := captureSlog(t)
	assert.Equal(t, 200,
		hit(countingFailures(stingyLimiter{newRig(t).fixed(5, time.Minute)})(silentHandler)).Code)
	assert.Contains(t, logged.String(), "level=ERROR")
	assert.NotContains(t, logged.String(), testClient)
}

func TestRefundSeesTheStatusThatTheClientGets(t *testing.T) {
	hijack := func(w http.ResponseWriter, response string) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, response)
			assert.NoError(t, conn.Close())
		}
	}
	copyFrom := func(w io.Writer, text string) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader(text)) }
	const unknown = 0
	for name, c := range map[string]struct {
		before     func(http.ResponseWriter) // a 401 follows
		sent, seen int
	}{
		"nothing":        {func(http.ResponseWriter) {}, 401, 401},
		"early hints":    {func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) }, 401, 401},
		"another status": {func(w http.ResponseWriter) { w.WriteHeader(http.StatusCreated) }, 201, 201},
		"Write":          {func(w http.ResponseWriter) { _, _ = w.Write(nil) }, 200, 200},
		"WriteString":    {func(w http.ResponseWriter) { _, _ = io.WriteString(w, "a") }, 200, 200},
		"ReadFrom":       {func(w http.ResponseWriter) { copyFrom(w, "a") }, 200, 200},
		"empty ReadFrom": {func(w http.ResponseWriter) { copyFrom(w, "") }, 401, 401},
		"Flush":          {func(w http.ResponseWriter) { w.(http.Flusher).Flush() }, 200, 200},
		"FlushError":     {func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }, 200, 200},
		"upgrade":        {func(w http.ResponseWriter) { w.WriteHeader(http.StatusSwitchingProtocols); hijack(w, "") }, 101, 101},
		"Hijack":         {func(w http.ResponseWriter) { hijack(w, "HTTP/1.1 403 Forbidden\r\n\r\n") }, 403, unknown},
	} {
		for place, around := range map[string]struct{ outer, inner wrapper }{
			"alone":                {noMiddleware, noMiddleware},
			"under another writer": {unwrapOnly, noMiddleware},
			"over another writer":  {noMiddleware, unwrapOnly},
		} {
			if place == "over another writer" && (name == "Flush" || strings.HasSuffix(name, "ReadFrom")) {
				continue // The handler's own writer has no such method.
			}
			t.Run(name+"/"+place, func(t *testing.T) {
				captureSlog(t) // net/http complains of the second status
				seen := unknown
				server := serveLive(t, 0, around.outer(enforcingOne(ratelimit.Rule{
					Limiter: newRig(t).fixed(5, time.Minute),
					Refund:  func(status int) bool { seen = status; return false },
				})(around.inner(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					c.before(w)
					w.WriteHeader(http.StatusUnauthorized)
				})))))
				response, err := server.Client().Get(server.URL)
				require.NoError(t, err)
				defer response.Body.Close()
				server.awaitReturns(1)
				assert.Equal(t, c.sent, response.StatusCode)
				assert.Equal(t, c.seen, seen)
			})
		}
	}
}

func noMiddleware(next http.Handler) http.Handler { return next }

// unwrappingWriter is another middleware's writer, which has no optional method but Unwrap.
type unwrappingWriter struct{ http.ResponseWriter }

func (w unwrappingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func unwrapOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(unwrappingWriter{w}, r) })
}

func TestAPanickingRefundLeavesNothingHeld(t *testing.T) {
	g := newRig(t)
	inFlight, counted := g.must(ratelimit.NewInFlight(1)), g.fixed(1, time.Minute)
	h := enforcing([]ratelimit.Rule{{Limiter: counted, Refund: func(int) bool { panic("refund") }}, {Limiter: inFlight}})
	assert.PanicsWithValue(t, "refund", func() { hit(h(silentHandler)) })
	assert.EqualValues(t, 1, g.left(inFlight, testClient))
	assert.Equal(t, "60", toldBy(hit(h(silentHandler))).retryAfter)
}

func TestInFlightIsReleasedHoweverTheHandlerEnds(t *testing.T) {
	for name, end := range map[string]http.HandlerFunc{"returns": silentHandler,
		"panics": abortingHandler, "settles": settling(t, 9)} {
		synctest.Test(t, func(t *testing.T) {
			g := newRig(t)
			limit := estimating(g.must(ratelimit.NewInFlight(1)), 1)
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				defer func() { _ = recover() }()
				hit(limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					<-r.Context().Done()
					time.Sleep(time.Hour)
					end(w, r)
				})), withContext(ctx))
			}()
			synctest.Wait()
			assert.Equal(t, told{429, "1", "0", "1", "1"}, toldBy(hit(limit(silentHandler))), name)
			assert.Equal(t, 200, hit(limit(silentHandler), fromPeer("192.0.2.2:1")).Code, name)
			cancel()
			time.Sleep(time.Hour - 1)
			assert.Equal(t, 429, hit(limit(silentHandler)).Code, "%s: cancelled, but still running", name)
			time.Sleep(time.Second)
			assert.Equal(t, 3, passing(limit(silentHandler), 3), name)
		})
	}
}

func TestInFlightCannotBeSettledUpwards(t *testing.T) {
	g := newRig(t)
	l := g.must(ratelimit.NewInFlight(9))
	hit(estimating(l, 0)(settling(t, 5)))
	assert.EqualValues(t, 9, g.left(l, testClient))
}

func TestInFlightCombinesWithRates(t *testing.T) {
	onAllKinds(t, func(t *testing.T, g kindRig) {
		inFlight, l := g.must(ratelimit.NewInFlight(1)), g.perMinute(3)
		limit := enforcing([]ratelimit.Rule{{Limiter: inFlight}, {Limiter: l}})
		first := hit(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			assert.Zero(t, passing(limit(silentHandler), 5))
		})))
		assert.Equal(t, "2", toldBy(first).remaining, "the headers show the quota")
		assert.Equal(t, 2, passing(limit(silentHandler), 5))
		assert.EqualValues(t, 1, g.left(inFlight, testClient))
	})
}

func TestDecisionFromGivesTheTightest(t *testing.T) {
	g, show := newRig(t), ratelimit.WithDecision()
	remaining := func(outer, inner wrapper) (left int64) {
		hit(outer(inner(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			d, ok := ratelimit.DecisionFrom(r.Context())
			if left = d.Remaining; !ok {
				left = -1
			}
		}))))
		return left
	}
	limit := func(quota int64, opts ...ratelimit.MiddlewareOption) wrapper {
		return ratelimit.Middleware(g.fixed(quota, time.Minute), opts...)
	}
	assert.EqualValues(t, 2, remaining(limit(3, show), limit(9, show)))
	assert.EqualValues(t, 2, remaining(limit(9, show), limit(3, show)))
	assert.EqualValues(t, 8, remaining(limit(9, show), estimating(g.fixed(3, time.Minute), 1)))
	assert.EqualValues(t, -1, remaining(limit(3), enforcing(nil, show)))
	assert.EqualValues(t, -1, remaining(limit(3),
		enforcingOne(ratelimit.Rule{Limiter: g.fixed(3, time.Minute), DryRun: true}, show)))
}
