package main

import (
	"crypto/subtle"
	"net/http"
	"strings"
)

type customer struct{ id, plan string }

// customers stands in for a database of API keys.
var customers = map[string]customer{
	"free-key":    {"customer-1", "free"},
	"paid-key":    {"customer-2", "paid"},
	"partner-key": {"customer-3", "paid"},
}

// customerOf treats a key that it does not know as none, so that inventing keys gains no quota.
func customerOf(r *http.Request) customer { return customers[r.Header.Get("X-API-Key")] }

// accountOf is the account that a login is for. The limit and the check must read it alike, or
// each spelling of a name would have guesses of its own.
func accountOf(r *http.Request) (string, error) {
	name, _, _ := r.BasicAuth()
	return strings.ToLower(name), nil
}

func passwordIsRight(r *http.Request) bool {
	account, _ := accountOf(r)
	_, password, _ := r.BasicAuth()
	return subtle.ConstantTimeCompare([]byte(password), []byte("demo")) == 1 && account == "demo"
}
