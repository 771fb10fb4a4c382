package main

import (
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/policy"
)

// This file maps the API's paths to their handlers. Their limits are in policy.yaml.

func newRoutes(limits *policy.Policy, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /api/items", page("application/json", func() string { return `["anvil","rope"]` + "\n" }))
	mux.Handle("GET /api/reports", page("text/csv", func() string { return "item,sold\nanvil,3\n" }))
	mux.HandleFunc("POST /api/complete", complete)
	mux.Handle("GET /api/usage", usage(limits))
	mux.HandleFunc("POST /login", login)
	mux.Handle("GET /limits.md", page("text/markdown; charset=utf-8", limits.Markdown))
	mux.Handle("GET /limits.json", page("application/json", limits.JSON))
	mux.Handle("GET /metrics", metrics)
	return mux
}

func page(contentType string, text func() string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		fmt.Fprint(w, text())
	}
}
