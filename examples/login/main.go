// Login limits failed logins by account and by address. The account is demo, and the password
// open-sesame.
package main

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/serve"
)

func main() { serve.Main(newApp) }

func newApp() (serve.App, error) {
	byAccount, accountErr := ratelimit.NewSlidingLog(5, 15*time.Minute)
	byAddress, addressErr := ratelimit.NewSlidingLog(20, 15*time.Minute)
	if err := errors.Join(accountErr, addressErr); err != nil {
		return serve.App{}, err
	}
	accountKey := func(r *http.Request) (string, error) { return accountOf(r), nil }
	rules := []ratelimit.Rule{
		{Limiter: byAccount, Key: accountKey, Refund: ratelimit.UnlessFailed},
		{Limiter: byAddress, Refund: ratelimit.UnlessFailed},
	}
	limit := ratelimit.Enforce(func(*http.Request) []ratelimit.Rule { return rules },
		ratelimit.WithHeaders(ratelimit.NoHeaders)) // Headers would tell a guesser how fast it may go.

	mux := http.NewServeMux()
	// The key function reads the body, so MaxBytesHandler has to run before the limit.
	mux.Handle("POST /login", http.MaxBytesHandler(limit(http.HandlerFunc(logIn)), 4096))
	return serve.App{Handler: mux, CurlFlags: "-d account=demo -d password=guess", Path: "/login",
		Repeats: 6}, nil
}

// accountOf is used by both the limit and the login. Otherwise each spelling of a name would get its own guesses.
func accountOf(r *http.Request) string {
	return strings.ToLower(strings.TrimSpace(r.PostFormValue("account")))
}

func logIn(w http.ResponseWriter, r *http.Request) {
	// A real server compares a slow hash of the password here.
	matches := subtle.ConstantTimeCompare([]byte(r.PostFormValue("password")), []byte("open-sesame")) == 1
	if !matches || accountOf(r) != "demo" {
		http.Error(w, "Wrong account or password", http.StatusUnauthorized)
		return
	}
	fmt.Fprintln(w, "Welcome")
}
