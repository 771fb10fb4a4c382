package ratelimit_test

import (
	"maps"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
)

const everyDialect = ratelimit.ListHeaders | ratelimit.LegacyHeaders | ratelimit.IETFHeaders

// structuredItem is a member of RateLimit or RateLimit-Policy.
type structuredItem struct {
	name   string
	params map[string]any
}

func structuredItems(t *testing.T, h http.Header, field string) (items []structuredItem) {
	t.Helper()
	list, err := httpsfv.UnmarshalList(h.Values(field))
	require.NoError(t, err, h.Values(field))
	for _, member := range list {
		item := member.(httpsfv.Item)
		params := map[string]any{}
		for _, name := range item.Params.Names() {
			params[name], _ = item.Params.Get(name)
		}
		items = append(items, structuredItem{item.Value.(string), params})
	}
	return items
}

func policyItem(name string, quota, window int64) structuredItem {
	return structuredItem{name, map[string]any{"q": quota, "w": window}}
}

func stateItem(name string, remaining, reset int64) structuredItem {
	return structuredItem{name, map[string]any{"r": remaining, "t": reset, "a": remaining, "w": reset}}
}

func itemNames(items []structuredItem) (names []string) {
	for _, item := range items {
		names = append(names, item.name)
	}
	return names
}

func TestHeadersOfEachDialect(t *testing.T) {
	standard := http.Header{"Ratelimit-Limit": {"100"}, "Ratelimit-Remaining": {"0"},
		"Ratelimit-Reset": {"30"}}
	lists := http.Header{"Ratelimit-Limit": {"100;w=60"}, "Ratelimit-Remaining": {"0"},
		"Ratelimit-Reset": {"30"}}
	legacy := http.Header{
		"X-Ratelimit-Limit": {"100"}, "X-Ratelimit-Remaining": {"0"},
		"X-Ratelimit-Reset": {strconv.FormatInt(newRig(t).start.Unix()+60, 10)},
	}
	ietf := http.Header{"Ratelimit-Policy": {`"100-per-60s";q=100;w=60`},
		"Ratelimit": {`"100-per-60s";r=0;a=0;t=30;w=30`}}
	only := func(set ratelimit.Headers) []ratelimit.MiddlewareOption {
		return []ratelimit.MiddlewareOption{ratelimit.WithHeaders(set)}
	}
	for name, c := range map[string]struct {
		opts []ratelimit.MiddlewareOption
		want []http.Header
	}{
		"default": {nil, []http.Header{standard}},
		"lists":   {only(ratelimit.ListHeaders), []http.Header{lists}},
		"legacy":  {only(ratelimit.LegacyHeaders), []http.Header{legacy}},
		"IETF":    {only(ratelimit.IETFHeaders), []http.Header{ietf}},
		"default and legacy": {only(ratelimit.DefaultHeaders | ratelimit.LegacyHeaders),
			[]http.Header{standard, legacy}},
		"all": {only(ratelimit.DefaultHeaders | everyDialect),
			[]http.Header{lists, legacy, ietf}},
		"none": {only(ratelimit.NoHeaders), nil},
	} {
		t.Run(name, func(t *testing.T) {
			g, want := newRig(t), http.Header{}
			for _, part := range c.want {
				maps.Copy(want, part)
			}
			h := ratelimit.Middleware(g.fixed(100, time.Minute), c.opts...)(silentHandler)
			require.Equal(t, 99, passing(h, 99))
			g.at(30 * time.Second)
			assert.Equal(t, want, hit(h).Header())

			if len(want) > 0 {
				want.Set("Retry-After", "30")
			}
			want.Set("Cache-Control", "no-store")
			want.Set("Content-Type", "text/plain; charset=utf-8")
			refused := hit(h)
			assert.Equal(t, 429, refused.Code)
			assert.Equal(t, want, refused.Header())
		})
	}
}

func TestHeadersRoundUp(t *testing.T) {
	g := newRig(t)
	h := ratelimit.Middleware(g.bucket(1, 10*time.Second))(silentHandler)
	assert.Equal(t, told{200, "1", "0", "10", ""}, toldBy(hit(h)))
	g.at(5200 * time.Millisecond)
	assert.Equal(t, told{429, "1", "0", "5", "5"}, toldBy(hit(h)))
	g.at(9999 * time.Millisecond)
	assert.Equal(t, told{429, "1", "0", "1", "1"}, toldBy(hit(h)))
	g.at(10 * time.Second)
	assert.Equal(t, 200, hit(h).Code)

	g.at(time.Nanosecond)
	legacy := ratelimit.Middleware(g.bucket(1, time.Second), ratelimit.WithHeaders(ratelimit.LegacyHeaders))
	assert.Equal(t, strconv.FormatInt(g.start.Unix()+2, 10),
		hit(legacy(silentHandler)).Header().Get("X-RateLimit-Reset"))
}

func TestHeadersOfASlidingCounterLookPastTheWindow(t *testing.T) {
	g := newRig(t)
	h := ratelimit.Middleware(g.limiter(ratelimit.NewSlidingCounter, 4, time.Minute))(silentHandler)
	passing(h, 4)
	g.at(10 * time.Second)
	assert.Equal(t, told{429, "4", "0", "65", "65"}, toldBy(hit(h)))
}

func TestHeadersOfACalendarMonth(t *testing.T) {
	g := newRig(t)
	l := g.must(ratelimit.NewCalendarWindow(2, ratelimit.Month, time.UTC, ratelimit.WithClock(g)))
	h := ratelimit.Middleware(l, ratelimit.WithHeaders(ratelimit.ListHeaders))(silentHandler)
	assert.Equal(t, told{200, "2;w=2419200", "1", "2419200", ""}, toldBy(hit(h)))
	hit(h)
	g.at(28*24*time.Hour - 30*time.Second)
	assert.Equal(t, told{429, "2;w=2419200", "0", "30", "30"}, toldBy(hit(h)))
	g.Advance(30 * time.Second)
	assert.Equal(t, told{200, "2;w=2678400", "1", "2678400", ""}, toldBy(hit(h)))
}

func TestHeadersOfLargeLimits(t *testing.T) {
	g := newRig(t)
	first := func(l ratelimit.Limiter) told { return toldBy(hit(ratelimit.Middleware(l)(silentHandler))) }
	assert.Equal(t, told{200, "2000000000", "1999999999", "1", ""}, first(g.bucket(2e9, time.Second)))
	assert.Equal(t, told{200, "1000000000000", "999999999999", "1", ""},
		first(g.bucket(1e12, 30*24*time.Hour)))
}

func TestHeadersGiveNoTimeForNever(t *testing.T) {
	h := ratelimit.PerIP(0, time.Minute, ratelimit.WithHeaders(everyDialect))(silentHandler)
	got := hit(h).Header()
	for _, name := range []string{"Retry-After", "RateLimit-Reset", "X-RateLimit-Reset"} {
		assert.Empty(t, got.Values(name), name)
	}
	assert.Equal(t, `"0-per-60s";r=0;a=0`, got.Get("RateLimit"))
}

func TestHeadersStateTheQuotaOfTheWindow(t *testing.T) {
	g := newRig(t)
	for want, l := range map[string]ratelimit.Limiter{
		"100;w=60": g.bucket(100, time.Minute, ratelimit.WithBurst(20)),
		"600;w=60": g.limiter(ratelimit.NewLeakyBucket, 600, time.Minute),
		"50;w=1":   g.bucket(5, 100*time.Millisecond),
		"7;w=60":   g.must(ratelimit.NewQueue(g.bucket(7, time.Minute), time.Second, 1)),
		"8;w=60":   wrappedLimiter{g.bucket(8, time.Minute)},
		"9":        ownLimiter{g.bucket(9, time.Minute)},
		"3":        g.must(ratelimit.NewInFlight(3)),
	} {
		h := ratelimit.Middleware(l, ratelimit.WithHeaders(ratelimit.ListHeaders))(silentHandler)
		assert.Equal(t, want, toldBy(hit(h)).limit)
	}
	burst := ratelimit.Middleware(g.bucket(100, time.Minute, ratelimit.WithBurst(20)))(silentHandler)
	assert.Equal(t, told{200, "20", "19", "1", ""}, toldBy(hit(burst)), "without a window, the burst")
}

func TestHeadersListEveryLimitInForce(t *testing.T) {
	g := newRig(t)
	w := hit(enforcing([]ratelimit.Rule{
		{Limiter: g.fixed(1000, time.Hour, ratelimit.WithName("hour"))},
		{Limiter: g.fixed(1, time.Hour), DryRun: true},
		{Limiter: g.fixed(100, time.Minute, ratelimit.WithName("minute"))},
		{Limiter: g.must(ratelimit.NewInFlight(2))},
	}, ratelimit.WithHeaders(everyDialect))(silentHandler))

	assert.Equal(t, told{200, "100;w=60, 1000;w=3600, 2", "99, 999, 1", "60, 3600, 1", ""}, toldBy(w))
	assert.Equal(t, []structuredItem{
		policyItem("minute", 100, 60), policyItem("hour", 1000, 3600),
		{"2-in-flight", map[string]any{"q": int64(2), "qu": "concurrent-requests"}},
	}, structuredItems(t, w.Header(), "RateLimit-Policy"))
	assert.Equal(t, []structuredItem{stateItem("minute", 99, 60), stateItem("hour", 999, 3600),
		stateItem("2-in-flight", 1, 1)},
		structuredItems(t, w.Header(), "RateLimit"))
}

func TestHeadersOfStackedMiddleware(t *testing.T) {
	stack := func(t *testing.T, set ratelimit.Headers, dayOutside bool) http.Handler {
		g := newRig(t)
		day := g.fixed(100, 24*time.Hour, ratelimit.WithName("day"))
		_, err := day.Take(t.Context(), testClient, 99)
		require.NoError(t, err)
		outer := ratelimit.Middleware(day, ratelimit.WithHeaders(set))
		inner := ratelimit.Middleware(g.fixed(15, time.Minute, ratelimit.WithName("minute")),
			ratelimit.WithHeaders(set))
		if !dayOutside {
			outer, inner = inner, outer
		}
		return outer(inner(silentHandler))
	}
	for _, dayOutside := range []bool{true, false} {
		t.Run("day outside "+strconv.FormatBool(dayOutside), func(t *testing.T) {
			h := stack(t, ratelimit.DefaultHeaders|ratelimit.LegacyHeaders|ratelimit.IETFHeaders, dayOutside)
			w := hit(h)
			assert.Equal(t, told{200, "100", "0", "86400", ""}, toldBy(w))
			assert.Equal(t, "100", w.Header().Get("X-RateLimit-Limit"))
			for name, lines := range w.Header() {
				assert.Len(t, lines, 1, name)
			}
			assert.ElementsMatch(t, []structuredItem{stateItem("day", 0, 86400), stateItem("minute", 14, 60)},
				structuredItems(t, w.Header(), "RateLimit"))
			assert.ElementsMatch(t, []structuredItem{policyItem("day", 100, 86400), policyItem("minute", 15, 60)},
				structuredItems(t, w.Header(), "RateLimit-Policy"))
			assert.Equal(t, told{429, "100", "0", "86400", "86400"}, toldBy(hit(h)))

			assert.Equal(t, told{200, "100;w=86400, 15;w=60", "0, 14", "86400, 60", ""},
				toldBy(hit(stack(t, ratelimit.ListHeaders, dayOutside))))
		})
	}
}

func TestHeadersOfATieShowTheLaterReset(t *testing.T) {
	g := newRig(t)
	hour, minute := ratelimit.Middleware(g.fixed(5, time.Hour)), ratelimit.Middleware(g.fixed(5, time.Minute))
	assert.Equal(t, told{200, "5", "4", "3600", ""}, toldBy(hit(hour(minute(silentHandler)))))
	assert.Equal(t, told{200, "5", "3", "3600", ""}, toldBy(hit(minute(hour(silentHandler)))))
}

func TestHeadersOfARefusalBehindASpentLimit(t *testing.T) {
	g := newRig(t)
	refusal := func(set ratelimit.Headers) told {
		outer := ratelimit.Middleware(g.fixed(2, time.Hour), ratelimit.WithHeaders(set))
		inner := ratelimit.Middleware(g.fixed(1, time.Minute), ratelimit.WithHeaders(set))
		h := outer(inner(silentHandler))
		hit(h)
		return toldBy(hit(h))
	}
	assert.Equal(t, told{429, "2", "0", "3600", "3600"}, refusal(ratelimit.DefaultHeaders))
	assert.Equal(t, "3600", refusal(ratelimit.ListHeaders).retryAfter)
	assert.Equal(t, "3600", refusal(ratelimit.LegacyHeaders).retryAfter)
}

func TestHeadersCannotBeBrokenByAName(t *testing.T) {
	g := newRig(t)
	for _, name := range []string{`a"b`, `back\`, `x";q=1, "y`, "a, b; c=d", " ", "<b>&"} {
		h := ratelimit.Middleware(g.fixed(1, time.Minute, ratelimit.WithName(name)),
			ratelimit.WithHeaders(ratelimit.IETFHeaders))
		got := hit(h(silentHandler)).Header()
		assert.Equal(t, []structuredItem{policyItem(name, 1, 60)}, structuredItems(t, got, "RateLimit-Policy"))
		assert.Equal(t, []structuredItem{stateItem(name, 0, 60)}, structuredItems(t, got, "RateLimit"))
	}
	for _, name := range []string{"a\r\nSet-Cookie: x", "\x00", "\x7f", "é", "\xff", ""} {
		_, err := ratelimit.NewFixedWindow(1, time.Minute, ratelimit.WithName(name))
		assert.ErrorContains(t, err, strconv.Quote(name))
	}
}

func TestHeadersKeepNamesUnique(t *testing.T) {
	g, ietf := newRig(t), ratelimit.WithHeaders(ratelimit.IETFHeaders)
	named := func(name string) ratelimit.Rule {
		return ratelimit.Rule{Limiter: g.fixed(5, time.Minute, ratelimit.WithName(name))}
	}
	inner := enforcing([]ratelimit.Rule{named("API"), named("api")}, ietf)
	got := hit(enforcingOne(named("api"), ietf)(inner(silentHandler))).Header()
	for _, field := range []string{"RateLimit", "RateLimit-Policy"} {
		assert.Equal(t, []string{"api", "API-2", "api-3"}, itemNames(structuredItems(t, got, field)))
	}
}

func TestHeadersStayWithinStructuredIntegers(t *testing.T) {
	g := newRig(t)
	got := hit(enforcing([]ratelimit.Rule{
		{Limiter: g.fixed(1, time.Minute)},
		{Limiter: g.bucket(1e12, time.Nanosecond)},
		{Limiter: g.must(ratelimit.FromRate(rate.NewLimiter(rate.Inf, 0)))},
		{Limiter: g.must(ratelimit.FromRate(rate.NewLimiter(0, 5)))}, // it never refills
	}, ratelimit.WithHeaders(everyDialect))(silentHandler)).Header()
	for _, field := range []string{"RateLimit", "RateLimit-Policy", "RateLimit-Limit",
		"RateLimit-Remaining", "RateLimit-Reset"} {
		list, err := httpsfv.UnmarshalList(got.Values(field))
		assert.NoError(t, err, got.Values(field))
		assert.Len(t, list, 4, field)
	}
}

func TestHeadersCanBeAddedTo(t *testing.T) {
	for _, set := range []ratelimit.Headers{ratelimit.DefaultHeaders, everyDialect} {
		var before http.Header
		limit := ratelimit.PerIP(5, time.Hour, ratelimit.WithHeaders(set))
		got := hit(limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			before = w.Header().Clone()
			for name := range before {
				w.Header().Add(name, "upstream")
				before.Add(name, "upstream")
			}
		}))).Header()
		assert.Equal(t, before, got, "values that share an array must not overwrite each other")
	}
}
