// Gorilla gives each client a counter for each endpoint, on gorilla/mux.
package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/gorilla/mux"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/serve"
)

func main() { serve.Main(newApp) }

func newApp() (serve.App, error) {
	r := mux.NewRouter()
	endpoint := ratelimit.KeyByRoute("/users/{id}", "/search")
	perEndpoint := ratelimit.JoinKeys(endpoint, ratelimit.KeyByIP())
	r.Use(ratelimit.PerIP(5, time.Minute, ratelimit.WithKey(perEndpoint)))
	r.HandleFunc("/users/{id}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "A user") })
	r.HandleFunc("/search", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "No results") })
	return serve.App{Handler: r, Path: "/search", Repeats: 6}, nil
}
