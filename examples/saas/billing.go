package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

// This file charges for tokens, shows customers their usage, and warns them before the quota ends.

const maxPromptBytes = 64 << 10

// complete stands in for a language model. It streams the prompt's words back, and each is a token.
func complete(w http.ResponseWriter, r *http.Request) {
	prompt, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxPromptBytes))
	if err != nil {
		_ = ratelimit.Settle(r.Context(), 0) // If that fails, the estimate of one token stands.
		http.Error(w, "the prompt is too long, or incomplete", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	stream := http.NewResponseController(w)
	for token := range strings.FieldsSeq(string(prompt)) {
		d, err := ratelimit.Spend(r.Context(), 1, "tokens")
		if err != nil {
			fmt.Fprint(w, "event: error\ndata: the quota cannot be checked\n\n")
			return
		}
		if !d.Allowed {
			fmt.Fprint(w, "event: error\ndata: the quota is used up\n\n")
			return
		}
		fmt.Fprintf(w, "data: %s\n\n", token)
		if stream.Flush() != nil {
			return // The client has hung up. It pays for the tokens so far.
		}
	}
}

// usage shows a customer the tokens of the current billing period.
func usage(limits *policy.Policy) http.HandlerFunc {
	type period struct {
		Quota int64     `json:"quota"`
		Used  int64     `json:"used"`
		Over  int64     `json:"over"`
		Start time.Time `json:"start"`
		End   time.Time `json:"end"`
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if callerOf(r) == "" {
			http.Error(w, "usage needs an API key", http.StatusUnauthorized)
			return
		}
		var all []policy.LimitUsage
		view, err := limits.Lookup(r.Context(), policy.Client{Caller: callerOf(r)})
		if err == nil {
			all, err = view.Usage(r.Context())
		}
		if err != nil {
			http.Error(w, "usage cannot be read now", http.StatusServiceUnavailable)
			return
		}
		billed := map[string]period{}
		for _, u := range all {
			if u.Name == "tokens" && !u.Unlimited {
				billed[u.Name] = period{u.Limit, u.Used, u.Over, u.Start, u.End}
			}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(billed) // It fails only if the client has gone.
	}
}

// noticeAt80 is where a real service would queue an email.
func noticeAt80(r *http.Request, e ratelimit.Event) {
	if e.Name == "tokens" && e.Crossed(0.8) && callerOf(r) != "" {
		slog.Info("80% of the tokens are used", "customer", callerOf(r))
	}
}
