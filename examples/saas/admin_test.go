package main

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func basicAuth(credentials string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func testAdmin(t *testing.T, program string) {
	t.Setenv("ADMIN_PASSWORD", "the-password")
	saas := startSaaS(t, program)
	page := &process{t: t, addr: regexp.MustCompile(`admin page.*(127\.0\.0\.1:\d+)`).FindStringSubmatch(read(t, saas.log))[1]}
	assert.Equal(t, http.StatusUnauthorized, page.get("/").status)
	assert.Equal(t, http.StatusUnauthorized, page.get("/", "Authorization", basicAuth("admin:guess")).status)

	logIn := func(credentials string) int {
		return saas.send(http.MethodPost, "/login", "", "Authorization", basicAuth(credentials), "X-API-Key", "paid-key").status
	}
	for range 5 {
		logIn("demo:guess")
	}
	require.Equal(t, http.StatusTooManyRequests, logIn("demo:demo"))

	headers := []string{"Authorization", basicAuth("admin:the-password"), "Content-Type", "application/x-www-form-urlencoded"}
	overview := page.get("/", headers...).body
	assert.Contains(t, overview, "customer-2")
	assert.NotRegexp(t, `demo|paid-key`, overview)

	var client struct {
		Query  string
		Counts []struct{ Limit, Count string }
	}
	found := page.send(http.MethodPost, "/?do=lookup&format=json", "key.account=demo", headers...)
	require.NoError(t, json.Unmarshal([]byte(found.body), &client))
	for _, c := range client.Counts {
		if c.Limit == "login-account" {
			assert.Contains(t, page.send(http.MethodPost, "/?do=reset&"+client.Query, "count="+c.Count, headers...).body, "has been reset")
		}
	}
	assert.Equal(t, http.StatusOK, logIn("demo:demo"))
	assert.Contains(t, read(t, saas.log), `operator=admin action="reset a count" limit=login-account`)
	assert.NotRegexp(t, `demo|the-password`, read(t, saas.log))
}
