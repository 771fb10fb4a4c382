package pace

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/sysclock"
)

func TestHistoryIsBoundedAndNeverCountsTooFew(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 1))
		grain := time.Duration(random.IntN(3) * 20)
		var h history
		var sent []instant
		now := instant(1)
		for range 2000 {
			now += time.Duration(random.IntN(30))
			h.add(now, grain, farFuture)
			sent = append(sent, now)
			if i := len(sent) - 1 - random.IntN(min(len(sent), 5)); random.IntN(4) == 0 {
				h.remove(sent[i])
				sent = slices.Delete(sent, i, i+1)
			}
			from := now - time.Duration(random.IntN(3000))
			older, _ := slices.BinarySearch(sent, from+1)
			if h.between(from, now) < int64(len(sent)-older) || h.total() != int64(len(sent)) || len(h.marks) > maxMarks {
				t.Fatalf("seed %d: wrong after %d requests", seed, len(sent))
			}
		}
	}
}

func callerOf(req *http.Request) uint64 {
	caller, _ := Caller(req, nil)
	return caller
}

func FuzzCallerAndShape(f *testing.F) {
	f.Add(`OAuth oauth_token="a", oauth_nonce="b"`, "Api-Key", "key=1&page=2", "/api/v10/channels/1//x")
	f.Add("SharedKey ", "", "&&=", "v")
	f.Fuzz(func(t *testing.T, authorization, name, query, path string) {
		req := &http.Request{URL: &url.URL{RawQuery: query}, Header: http.Header{name: {"1"}, "Authorization": {authorization}}}
		caller := callerOf(req)
		req.Header["Traceparent"] = []string{"2"}
		require.Equal(t, caller, callerOf(req))
		req.Header["Private-Token"] = append(req.Header["Private-Token"], "3")
		require.NotEqual(t, caller, callerOf(req))
		require.NotEqual(t, shapeOf(&Target{Host: 1, Path: path}), shapeOf(&Target{Host: 2, Path: path}))
	})
}

// Whatever a server says, nothing panics or overflows, and the next request is not held for ever.
func TestAnyAnswersLeaveAFiniteWait(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 2))
		anySize := func() int64 { return random.Int64() >> random.IntN(64) }
		table := &Table{Clock: sysclock.Clock{}, MaxWait: time.Minute}
		now := time.Unix(1_800_000_000, 0)
		first, err := table.Await(context.Background(), Target{}, nil, now, nil)
		require.NoError(t, err)
		p, limit := first.pace, anySize()
		for range 100 {
			flight := p.startFlight(Target{}, 0, table.instantOf(now))
			now = now.Add(time.Duration(anySize() % int64(time.Hour)))
			answer := Answer{At: now, Wait: time.Duration(anySize())}
			answer.Known, answer.CountsRequests, answer.Refused = true, true, random.IntN(4) == 0
			answer.Limit, answer.Remaining, answer.ResetAfter = limit, anySize()%max(limit, 1), time.Duration(anySize())
			if random.IntN(4) == 0 {
				answer.Date, answer.ResetAt = time.Unix(anySize()>>20, 0), time.Unix(anySize()>>20, 0)
			}
			table.Finish(&flight, nil, &answer)
			at := table.instantOf(now)
			p.join(at)
			if opens := p.opensAt(at); opens < 0 || opens > at+2*farFuture {
				t.Fatalf("seed %d: opens at %v", seed, opens)
			}
		}
	}
}
