package main

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

const maxPromptBytes = 64 << 10

func newRoutes(limits *policy.Policy, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /api/items", page("application/json", func() string { return `["anvil","rope"]` + "\n" }))
	mux.Handle("GET /api/reports", page("text/csv", func() string { return "item,sold\nanvil,3\n" }))
	mux.HandleFunc("POST /api/complete", complete)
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

// complete learns its cost, a token for each word, only once it has done the work.
func complete(w http.ResponseWriter, r *http.Request) {
	prompt, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxPromptBytes))
	if err != nil {
		http.Error(w, "the prompt is too long, or incomplete", http.StatusBadRequest)
		return
	}
	tokens := len(strings.Fields(string(prompt)))
	if err := ratelimit.Settle(r.Context(), int64(tokens)); err != nil {
		slog.Warn("the estimate stands", "error", err)
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"tokens":%d}`+"\n", tokens)
}

func login(w http.ResponseWriter, r *http.Request) {
	if !passwordIsRight(r) {
		http.Error(w, "wrong account or password", http.StatusUnauthorized)
		return
	}
	fmt.Fprintln(w, "welcome")
}
