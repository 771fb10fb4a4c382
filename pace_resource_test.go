package ratelimit_test

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// This file tests hosts that keep several quotas, and name them in their responses.

func gitHubLeft(resource, remaining string) clientReply {
	return clientOK("X-RateLimit-Resource: "+resource, "X-RateLimit-Remaining: "+remaining, "X-RateLimit-Reset: 30")
}

func discordLeft(bucket, remaining string) clientReply {
	return clientOK("X-RateLimit-Bucket: "+bucket, "X-RateLimit-Remaining: "+remaining, "X-RateLimit-Reset-After: 30")
}

func (r clientReply) refusing(status int, headers ...string) clientReply {
	return clientReply{status: status, headers: append(headers, r.headers...), latency: r.latency}
}

func TestPaceKeepsAHostsQuotasApart(t *testing.T) {
	type step struct {
		request string
		reply   clientReply
	}
	searchSpent := []step{{"GET /search/issues?q=1", gitHubLeft("search", "0")}}
	coreSpent := []step{{"GET /repos/a/b", gitHubLeft("core", "1")}, {"GET /repos/c/d", gitHubLeft("core", "0")}}
	channelSpent := []step{{"POST /api/v10/channels/1/messages", discordLeft("send", "0")}}
	knowsCore := step{"GET /user", gitHubLeft("core", "9")}
	knowsPins := step{"GET /api/v10/channels/2/pins", discordLeft("pins", "9")}
	for name, c := range map[string]struct {
		before []step
		next   string
		sentAt float64
	}{
		"another resource":              {searchSpent, "GET /repos/a/b", 0},
		"the same route":                {searchSpent, "GET /search/issues?q=2", 30},
		"a route that may be its own":   {searchSpent, "GET /search/code", 0},
		"a third route in one section":  {coreSpent, "POST /repos/e/f/issues", 30},
		"another section":               {coreSpent, "GET /search/issues", 0},
		"one resource in two sections":  {append([]step{knowsCore}, coreSpent...), "GET /user", 30},
		"below a common prefix":         {[]step{{"GET /api/v3/search/a", gitHubLeft("search", "1")}, {"GET /api/v3/search/b", gitHubLeft("search", "0")}}, "GET /api/v3/user", 0},
		"a refusal for one resource":    {[]step{knowsCore, {"GET /search/issues", gitHubLeft("search", "0").refusing(403)}}, "GET /user", 0},
		"a secondary limit":             {[]step{knowsCore, {"GET /search/issues", gitHubLeft("search", "5").refusing(403, "Retry-After: 7")}}, "GET /user", 7},
		"a refusal that names no quota": {[]step{knowsCore, {"GET /other", client429("Retry-After: 7")}}, "GET /user", 7},
		"the same channel":              {channelSpent, "POST /api/v10/channels/1/messages", 30},
		"another channel":               {channelSpent, "POST /api/v10/channels/2/messages", 0},
		"another method":                {channelSpent, "GET /api/v10/channels/1/messages", 0},
		"another message":               {[]step{{"DELETE /channels/1/messages/7", discordLeft("del", "0")}}, "DELETE /channels/1/messages/8", 30},
		"a refusal for one bucket":      {[]step{knowsPins, {"POST /channels/2/typing", discordLeft("t", "3").refusing(429, "Retry-After: 7")}}, knowsPins.request, 0},
		"a global refusal":              {[]step{knowsPins, {"POST /channels/2/typing", discordLeft("t", "3").refusing(429, "Retry-After: 7", "X-RateLimit-Scope: global")}}, knowsPins.request, 7},
	} {
		t.Run(name, func(t *testing.T) {
			steps := slices.Concat(c.before, []step{{c.next, clientOK()}})
			withClientRig(t, nil, func(t *testing.T, g *clientRig) {
				g.MaxAttempts = 1
				for _, s := range steps {
					method, path, _ := strings.Cut(s.request, " ")
					g.script = append(g.script, s.reply)
					g.do(clientRequest(t.Context(), method, "http://api.test"+path, nil))
				}
				g.wantSent(append(make([]float64, len(c.before)), c.sentAt)...)
			})
		})
	}
}

func TestPaceKeepsEachCallersResourcesApart(t *testing.T) {
	withClientRig(t, []clientReply{gitHubLeft("core", "0"), clientOK()}, func(_ *testing.T, g *clientRig) {
		g.get("Authorization: a")
		g.get("Authorization: b")
		g.get("Authorization: a")
		g.wantSent(0, 0, 30)
	})
}

func TestPaceHoldsAResourcesLineForARefusalOfTheWholeGroup(t *testing.T) {
	script := []clientReply{gitHubLeft("core", "0"), client429("Retry-After: 50").after(time.Second), clientOK()}
	withClientRig(t, script, func(t *testing.T, g *clientRig) {
		g.get()
		g.beginMany(1)
		g.do(clientRequest(t.Context(), http.MethodPost, "http://api.test/other", nil))
		g.wantSent(0, 0, 51)
	})
}

func TestPaceRemembersABoundedNumberOfRoutes(t *testing.T) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: gitHubLeft("core", "9").header()}
	transport := &ratelimit.Transport{Base: clientBase(func(*http.Request) (*http.Response, error) { return resp, nil })}
	before, req := liveHeap(), clientGet(t.Context())
	for i := range 40_000 {
		req.URL.Path = fmt.Sprintf("/section%d/item", i)
		_, err := transport.RoundTrip(req) //nolint:bodyclose // it has none
		require.NoError(t, err)
	}
	assert.Less(t, liveHeap()-before, int64(3<<19))
	runtime.KeepAlive(transport)
}
