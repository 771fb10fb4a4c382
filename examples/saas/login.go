package main

import (
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"
)

// accountOf is the account that a login is for. The limit and the check must read it alike, or
// each spelling of a name would have guesses of its own.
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
