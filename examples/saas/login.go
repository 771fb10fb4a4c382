package main

import (
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"
)

// This file holds the login, which the policy protects against password guessing.

// accountOf returns the account that a login is for. Both the limit and the login use it. Otherwise each
// spelling of a name would get its own guesses.
func accountOf(r *http.Request) (string, error) {
	name, _, _ := r.BasicAuth()
	return strings.ToLower(name), nil
}

func login(w http.ResponseWriter, r *http.Request) {
	account, _ := accountOf(r)
	_, password, _ := r.BasicAuth()
	if subtle.ConstantTimeCompare([]byte(password), []byte("demo")) != 1 || account != "demo" {
		http.Error(w, "wrong account or password", http.StatusUnauthorized)
		return
	}
	fmt.Fprintln(w, "welcome")
}
