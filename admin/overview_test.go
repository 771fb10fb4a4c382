package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

func showKey(_ context.Context, _, key string) string { return key }

func TestItCountsWhatTheObserverSeesAcrossReloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observed := make(map[string]int)
		observe := func(_ *http.Request, e ratelimit.Event) { observed[e.Name+" "+string(e.Outcome)]++ }
		s := withPolicy(t, `
limits:
  api: 5/day
  trial: {rate: 2/day, dry_run: true}
  site: {rate: 1/second, key: all, queue: 5s}
  idle: 1/day
default: [api, trial, site]
routes: {/idle: idle}
exceptions: [{addresses: 192.0.2.66, deny: true}]
`, policy.Config{Options: []ratelimit.MiddlewareOption{ratelimit.WithObserver(observe)}}, Config{Label: showKey})
		s.send(4, home, "ann")
		s.files["p"].Data = []byte(strings.Replace(string(s.files["p"].Data), "5/day", "6/day", 1))
		require.NoError(t, s.policy.Reload())
		s.send(5, home, "ann")
		s.send(1, elsewhere, "")
		assert.Equal(t, http.StatusForbidden, s.send(2, "192.0.2.66", ""))

		o := s.overview()
		assert.Equal(t, map[string]outcomes{
			"api": {Admitted: 7, Refused: 3}, "trial": {Admitted: 3, WouldRefuse: 7}, "idle": {},
			"site": {Admitted: 7, Delayed: 6, Refused: 3}, "(denied)": {Refused: 2},
		}, o.totals())
		assert.Equal(t, map[string]int{
			"api admitted": 7, "api refused": 3, "trial admitted": 3, "trial would_refuse": 7,
			"site admitted": 1, "site delayed": 6, "site refused": 3, "(denied) refused": 2,
		}, observed)
		assert.Equal(t, "6 per day", o.Limits[0].Description)
		assert.Equal(t, map[string]int64{"ann": 9, elsewhere: 1, "192.0.2.66": 2}, requests(o.Heaviest))
		assert.Equal(t, map[string]int64{"ann": 3, "192.0.2.66": 2}, requests(o.MostRefused))
		assert.True(t, s.open(o.MostRefused[1].Client).Denied)
		require.Len(t, o.Stores, 1)
		assert.True(t, o.Stores[0].Healthy)
	})
}

func TestTrafficAndBansAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := withPolicy(t, "limits: {api: {rate: 2/minute, ban: 40m}}\ndefault: api", policy.Config{}, Config{})
		s.send(3, home, "")
		time.Sleep(10 * time.Minute)
		s.send(1, elsewhere, "")
		o := s.overview()
		assert.Equal(t, outcomes{Admitted: 2, Refused: 1}, o.Limits[0].Minutes[49].outcomes)
		assert.Equal(t, outcomes{Admitted: 1}, o.Limits[0].Minutes[59].outcomes)
		assert.Len(t, o.Heaviest, 2)

		time.Sleep(5 * time.Minute)
		o = s.overview()
		assert.Equal(t, map[string]int64{elsewhere: 1}, requests(o.Heaviest))
		require.Len(t, o.Bans, 1)
		assert.Equal(t, 25*time.Minute, time.Until(o.Bans[0].Until))

		time.Sleep(45 * time.Minute)
		s.send(1, elsewhere, "")
		o = s.overview()
		assert.Equal(t, outcomes{Admitted: 2}, o.Limits[0].outcomes)
		assert.Empty(t, o.Bans)
	})
}

func TestAFloodHidesNeitherTheHeavyNorANewBan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := withPolicy(t, "limits: {api: {rate: 3/day, ban: 1h}}\ndefault: api", policy.Config{}, Config{})
		s.send(4, home, "")
		time.Sleep(time.Millisecond)
		var senders sync.WaitGroup
		for sender := range 2 {
			senders.Go(func() {
				for i := range 8000 {
					s.send(1, home, fmt.Sprint("secret-", sender, "-", i))
					s.send(1, home, "")
				}
			})
		}
		s.overview()
		senders.Wait()
		time.Sleep(time.Millisecond)
		s.send(4, elsewhere, "")

		o := s.overview()
		assert.Equal(t, outcomes{Admitted: 16_006, Refused: 16_002}, o.Limits[0].outcomes)
		assert.Equal(t, home, o.Heaviest[0].Client.Address)
		assert.InEpsilon(t, 16_000, o.Heaviest[0].Requests, 0.3)
		assert.Less(t, o.Heaviest[1].Requests, int64(5))
		require.Len(t, o.Bans, 2)
		assert.Equal(t, elsewhere, o.Bans[0].Client.Address)
		assert.Contains(t, s.html(""), `<abbr title="an estimate">`)
	})
}

func TestSteadyTrafficHidesNoRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := withPolicy(t, "limits: {api: 9/day}\ndefault: api\nexceptions: [{addresses: "+home+", limits: {api: 100/second}}]", policy.Config{}, Config{})
		for i := range 100 {
			time.Sleep(time.Second)
			s.send(50, home, "")
			if i >= 90 {
				s.send(9+i-89, fmt.Sprint("192.0.2.", i), "")
			}
		}
		o := s.overview()
		assert.Equal(t, outcomes{Admitted: 5090, Refused: 55}, o.Limits[0].outcomes)
		assert.InEpsilon(t, 5000, o.Heaviest[0].Requests, 0.3)
		assert.True(t, o.Heaviest[0].Estimated)
		require.Len(t, o.MostRefused, 10)
		for i, row := range o.MostRefused {
			assert.EqualValues(t, 10-i, row.Requests)
			assert.False(t, row.Estimated)
		}
	})
}

func TestItSaysWhenBansAreLeftOut(t *testing.T) {
	s := withPolicy(t, "limits: {api: {rate: 1/day, ban: 1h}}\ndefault: api", policy.Config{}, Config{})
	for i := range shownBans + 1 {
		s.send(2, fmt.Sprint("192.0.2.", i), "")
	}
	o := s.overview()
	assert.Len(t, o.Bans, shownBans)
	assert.True(t, o.MoreBans)
}

func TestASiteWideLimitRefusesEveryone(t *testing.T) {
	s := withPolicy(t, "limits: {api: 9/day, site: {rate: 1/day, key: all}}\ndefault: [api, site]", policy.Config{}, Config{})
	s.send(3, home, "")
	o := s.overview()
	assert.Equal(t, map[string]int64{home: 3}, requests(o.Heaviest))
	assert.Equal(t, map[string]int64{"everyone": 2}, requests(o.MostRefused))
	s.change("reset", s.open(o.MostRefused[0].Client), "site")
	assert.Equal(t, http.StatusOK, s.send(1, elsewhere, ""))
}

func TestTrackingAKnownClientAllocatesNothing(t *testing.T) {
	allocations := func(opts ...ratelimit.MiddlewareOption) float64 {
		h := ratelimit.PerIP(1e6, time.Hour, append(opts, ratelimit.WithHeaders(ratelimit.NoHeaders))...)(answerOK)
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		return testing.AllocsPerRun(200, func() { h.ServeHTTP(w, r) })
	}
	assert.InDelta(t, allocations(), allocations(NewTracker().Option()), 0)
}
