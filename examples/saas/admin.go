package main

// This file serves the admin page on loopback, behind a password.

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/policy"
)

// startAdmin takes the password from $ADMIN_PASSWORD, or else makes one up and prints it. Loopback alone
// would let in the machine's other users, and any web page whose host name is made to resolve to it.
func startAdmin(port int, limits *policy.Policy, tracker *admin.Tracker) (*http.Server, error) {
	password := os.Getenv("ADMIN_PASSWORD")
	if password == "" {
		password = rand.Text()
		fmt.Println("The admin page's user is admin, and its password is", password)
	}
	authorize := func(r *http.Request) (operator string, ok bool) {
		user, given, _ := r.BasicAuth()
		return user, user == "admin" && subtle.ConstantTimeCompare(hashOf(given), hashOf(password)) == 1
	}
	page, err := admin.New(admin.Config{Authorize: authorize, Tracker: tracker, Policy: limits, Label: label})
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil, err
	}
	slog.Info("the admin page is ready", "url", "http://"+listener.Addr().String())
	server := &http.Server{Handler: askForPassword(authorize, page), ReadTimeout: 10 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the admin page has stopped", "error", err)
		}
	}()
	return server, nil
}

// askForPassword makes a browser prompt for the password, which the page's own 403 would not.
func askForPassword(authorize func(*http.Request) (string, bool), page http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ok := authorize(r); !ok {
			w.Header().Set("WWW-Authenticate", `Basic realm="admin"`)
			http.Error(w, "wrong user or password", http.StatusUnauthorized)
			return
		}
		page.ServeHTTP(w, r)
	})
}

// label shows customers' ids, which are no secret. It hides the accounts of logins, since people type
// passwords there by mistake.
func label(_ context.Context, limit, key string) string {
	switch limit {
	case "api", "tokens", "completions":
		return key
	}
	return ""
}
