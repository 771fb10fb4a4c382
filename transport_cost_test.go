package ratelimit_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// This file tests requests that have a cost in the Transport's budget.

// budgetOfTokens gives g 1,000 tokens a minute. A request's estimate is in its Tokens header.
func (g *clientRig) budgetOfTokens(actualCost func(*http.Response) (int64, error)) {
	g.Limiter, g.ActualCost = clientLimiter(g.t)(ratelimit.NewSlidingLog(1000, time.Minute)), actualCost
	g.Cost = func(r *http.Request) int64 {
		tokens, _ := strconv.ParseInt(r.Header.Get("Tokens"), 10, 64)
		return tokens
	}
}

func (g *clientRig) tokensLeft() int64 { return budgetLeft(g.t, g.Limiter, "api.test") }

func costInHeader(resp *http.Response) (int64, error) {
	return strconv.ParseInt(resp.Header.Get("Used"), 10, 64)
}

// costInStream looks for a line such as "used 12".
func costInStream(resp *http.Response) (int64, error) {
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if used, ok := strings.CutPrefix(lines.Text(), "used "); ok {
			return strconv.ParseInt(used, 10, 64)
		}
	}
	return 0, io.ErrUnexpectedEOF
}

func TestCostIsWaitedFor(t *testing.T) {
	withClientRig(t, []clientReply{clientOK()}, func(_ *testing.T, g *clientRig) {
		g.budgetOfTokens(nil)
		for _, tokens := range []string{"600", "400", "0", "1"} {
			g.get("Tokens: " + tokens)
		}
		g.wantSent(0, 0, 0, 60)
	})
}

func TestCostIsSettledFromTheResponse(t *testing.T) {
	for name, c := range map[string]struct {
		estimate string
		script   []clientReply
		left     int64
	}{
		"less":                {"400", []clientReply{clientOK("Used: 10")}, 990},
		"more":                {"400", []clientReply{clientOK("Used: 700")}, 300},
		"no estimate":         {"0", []clientReply{clientOK("Used: 700")}, 300},
		"not told":            {"400", []clientReply{clientOK()}, 600},
		"negative":            {"400", []clientReply{clientOK("Used: -1")}, 600},
		"above the limit":     {"5000", []clientReply{clientOK("Used: 10")}, 990},
		"after two refusals":  {"900", []clientReply{client429("Used: 500"), client429(), clientOK("Used: 10")}, 988},
		"a failed connection": {"400", []clientReply{{err: net.ErrClosed}}, 600},
	} {
		for kind, wrap := range map[string]func(ratelimit.Limiter) ratelimit.Limiter{
			"built in": func(l ratelimit.Limiter) ratelimit.Limiter { return l },
			"wrapped":  func(l ratelimit.Limiter) ratelimit.Limiter { return struct{ ratelimit.Limiter }{l} },
		} {
			t.Run(name+", "+kind, func(t *testing.T) {
				withClientRig(t, c.script, func(t *testing.T, g *clientRig) {
					g.budgetOfTokens(costInHeader)
					g.Limiter = wrap(g.Limiter)
					_, _, err := clientFetch(g, clientGet(t.Context(), "Tokens: "+c.estimate))
					assert.Equal(t, c.script[0].err, err)
					assert.Equal(t, c.left, g.tokensLeft())
					assert.Zero(t, g.elapsed())
					// Whatever is charged is final, so a request that cannot fit in time does not wait for a refund.
					assert.ErrorIs(t, g.fail(clientGet(g.within(30*time.Second), "Tokens: 1000")), context.DeadlineExceeded)
					assert.Zero(t, g.elapsed())
				})
			})
		}
	}
}

func TestCostAboveTheLimitPassesAndBecomesDebt(t *testing.T) {
	withClientRig(t, []clientReply{clientOK()}, func(t *testing.T, g *clientRig) {
		g.budgetOfTokens(nil)
		g.Limiter = clientLimiter(t)(ratelimit.NewTokenBucket(1000, 10*time.Second))
		for _, tokens := range []string{"100", "3000", "100"} {
			g.get("Tokens: " + tokens)
		}
		g.wantSent(0, 1, 22)
	})
}

func TestCostThatIsNegativeIsAnError(t *testing.T) {
	withClientRig(t, nil, func(t *testing.T, g *clientRig) {
		g.budgetOfTokens(nil)
		body := newClientBody("")
		req := clientRequest(t.Context(), http.MethodPut, "http://api.test/", body, "Tokens: -1")
		assert.ErrorContains(t, g.fail(req), "cost -1 is negative")
		assert.EqualValues(t, 1, body.closed.Load())
	})
}

func TestCostWaitersGoAsSoonAsAnEstimateIsSettled(t *testing.T) {
	withClientRig(t, []clientReply{clientOK("Used: 10").after(time.Second / 2)}, func(t *testing.T, g *clientRig) {
		g.budgetOfTokens(costInHeader)
		for range 6 { // By their estimates, the last would wait for five minutes.
			g.begin(clientGet(t.Context(), "Tokens: 600"))
		}
		g.wantSent(0, 0.5, 1, 1.5, 2, 2.5)
	})
}

func TestCostIsReadFromAStreamAsTheCallerReadsIt(t *testing.T) {
	withClientRig(t, nil, func(t *testing.T, g *clientRig) {
		stream, server := io.Pipe()
		go func() {
			for _, line := range []string{"Hello", "used 12", "done"} {
				time.Sleep(time.Second)
				fmt.Fprintln(server, line)
			}
			_ = server.Close()
		}()
		g.script = []clientReply{{status: 200, body: stream}}
		g.budgetOfTokens(costInStream)
		resp, err := g.RoundTrip(clientGet(t.Context(), "Tokens: 400"))
		require.NoError(t, err)
		defer resp.Body.Close()
		var seen []string
		for lines := bufio.NewScanner(iotest.OneByteReader(resp.Body)); lines.Scan(); {
			seen = append(seen, fmt.Sprintf("%v s: %s, %d left", g.elapsed(), lines.Text(), g.tokensLeft()))
		}
		assert.Equal(t, []string{"1 s: Hello, 600 left", "2 s: used 12, 988 left", "3 s: done, 988 left"}, seen)
	})
}

// The test fails if the goroutine of ActualCost outlives it.
func TestCostKeepsItsEstimateIfTheBodyIsAbandoned(t *testing.T) {
	for _, isClosed := range []bool{true, false} {
		withClientRig(t, []clientReply{{status: 200, body: newClientBody("used 12\n")}}, func(t *testing.T, g *clientRig) {
			g.budgetOfTokens(costInStream)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := g.RoundTrip(clientGet(ctx, "Tokens: 400"))
			require.NoError(t, err)
			if isClosed {
				require.NoError(t, resp.Body.Close())
			} else {
				cancel()
				synctest.Wait()
			}
			d, err := g.Limiter.Take(t.Context(), "api.test", 601)
			require.NoError(t, err)
			assert.Equal(t, time.Minute, d.RetryAfter)
		})
	}
}

func TestCostPassesAPanicOnToTheCaller(t *testing.T) {
	withClientRig(t, []clientReply{{status: 200, body: newClientBody("text")}}, func(t *testing.T, g *clientRig) {
		g.budgetOfTokens(func(resp *http.Response) (int64, error) {
			_, _ = io.ReadAll(resp.Body)
			panic("broken")
		})
		assert.PanicsWithValue(t, "broken", func() { g.get("Tokens: 400") })
		assert.EqualValues(t, 600, g.tokensLeft())
	})
}

// The context ends on a goroutine of its own, where a panic would end the process.
func TestCostKeepsItsEstimateAfterAPanicThatFollowsACancellation(t *testing.T) {
	withClientRig(t, []clientReply{{status: 200, body: newClientBody("text")}}, func(t *testing.T, g *clientRig) {
		var readErr error
		g.budgetOfTokens(func(resp *http.Response) (int64, error) {
			_, readErr = io.ReadAll(resp.Body)
			panic("broken")
		})
		ctx, cancel := context.WithCancel(t.Context())
		resp, err := g.RoundTrip(clientGet(ctx, "Tokens: 400")) //nolint:bodyclose // the test closes it twice
		require.NoError(t, err)
		cancel()
		synctest.Wait()
		require.ErrorIs(t, readErr, context.Canceled)

		d, err := g.Limiter.Take(t.Context(), "api.test", 601)
		require.NoError(t, err)
		assert.Equal(t, time.Minute, d.RetryAfter)
		assert.EqualValues(t, 600, g.tokensLeft())
		assert.PanicsWithValue(t, "broken", func() { _ = resp.Body.Close() })
		assert.NoError(t, resp.Body.Close(), "the panic is raised once")
	})
}

func TestCostClosesTheBodyThatAPanicKeepsFromTheCaller(t *testing.T) {
	withClientRig(t, []clientReply{clientOK()}, func(t *testing.T, g *clientRig) { // The rig counts the closes.
		g.budgetOfTokens(func(*http.Response) (int64, error) { panic("broken") })
		assert.PanicsWithValue(t, "broken", func() { g.get("Tokens: 400") })
		assert.EqualValues(t, 600, g.tokensLeft())
	})
}

// The outer Transport reads the start of a 403 on a goroutine of its own.
func TestCostPassesAPanicThroughAnotherTransport(t *testing.T) {
	withClientRig(t, []clientReply{{status: 403}}, func(t *testing.T, g *clientRig) {
		g.budgetOfTokens(func(resp *http.Response) (int64, error) {
			_, _ = io.ReadAll(resp.Body)
			panic("broken")
		})
		outer := &ratelimit.Transport{Base: g.Transport}
		assert.PanicsWithValue(t, "broken", func() { _, _, _ = clientFetch(outer, clientGet(t.Context(), "Tokens: 400")) })
		assert.EqualValues(t, 600, g.tokensLeft())
	})
}

func TestCostWeighsUnitsInFlight(t *testing.T) {
	withClientRig(t, []clientReply{clientOK("Used: 9").after(time.Second)}, func(t *testing.T, g *clientRig) {
		g.budgetOfTokens(costInHeader)
		g.Limiter = clientLimiter(t)(ratelimit.NewInFlight(4))
		for _, weight := range []string{"2", "2", "7"} {
			g.begin(clientGet(t.Context(), "Tokens: "+weight))
		}
		g.wantSent(0, 0, 1)
		assert.EqualValues(t, 4, g.tokensLeft())
	})
}

func TestCostInOneTransportAndRequestsInAnother(t *testing.T) {
	withClientRig(t, []clientReply{client429("Retry-After: 1"), clientOK("Used: 600")}, func(t *testing.T, g *clientRig) {
		g.budgetOfTokens(costInHeader)
		g.MaxAttempts = 1
		outer := &ratelimit.Transport{Base: g.Transport, Limiter: clientLimiter(t)(ratelimit.NewTokenBucket(1, 5*time.Second))}
		for range 2 {
			status, _, err := clientFetch(outer, clientGet(t.Context(), "Tokens: 500"))
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, status)
		}
		g.wantSent(0, 5, 65)
	})
}
