package admin_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"testing/fstest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/policy"
)

// staffOnly stands for the application's own check of a session.
func staffOnly(r *http.Request) (operator string, ok bool) {
	cookie, err := r.Cookie("session")
	return "on-call", err == nil && cookie.Value == "a valid session"
}

// printMostRefused sends the API three requests, and reads the page as JSON.
func printMostRefused(mux http.Handler) {
	for range 3 {
		mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/admin/limits?format=json", nil)
	r.AddCookie(&http.Cookie{Name: "session", Value: "a valid session"})
	mux.ServeHTTP(w, r)
	var overview struct {
		MostRefused []struct {
			Client   struct{ Address string }
			Requests int
			Limits   []string
		} `json:"most_refused"`
	}
	if err := json.NewDecoder(w.Body).Decode(&overview); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", overview.MostRefused)
}

func Example() {
	files := fstest.MapFS{"limits.yaml": {Data: []byte("version: 1\nlimits: {api: 2/hour}\ndefault: api\n")}}
	mux, api := http.NewServeMux(), http.NotFoundHandler()

	tracker := admin.NewTracker()
	limits, err := policy.Load("limits.yaml", policy.Config{
		FS:      files,
		Options: []ratelimit.MiddlewareOption{tracker.Option()},
	})
	if err != nil {
		log.Fatal(err)
	}
	page, err := admin.New(admin.Config{Authorize: staffOnly, Tracker: tracker, Policy: limits})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/", limits.Middleware(api))
	mux.Handle("/admin/limits", page)

	printMostRefused(mux)
	// Output: [{Client:{Address:192.0.2.1} Requests:1 Limits:[api]}]
}

func Example_limitsInCode() {
	mux, api := http.NewServeMux(), http.NotFoundHandler()
	lim, err := ratelimit.NewTokenBucket(1, time.Hour, ratelimit.WithName("api"))
	if err != nil {
		log.Fatal(err)
	}

	tracker := admin.NewTracker()
	mux.Handle("/", ratelimit.Middleware(lim, tracker.Option())(api))
	page, err := admin.New(admin.Config{Authorize: staffOnly, Tracker: tracker, Limiters: []ratelimit.Limiter{lim}})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/admin/limits", page)

	printMostRefused(mux)
	// Output: [{Client:{Address:192.0.2.1} Requests:2 Limits:[api]}]
}
