package main

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/policy"
)

// This file keeps the customers in a table: their API keys, plans, own quotas and billing dates.

type customers struct{ db *sql.DB }

// newCustomers creates the table, with three customers to try.
func newCustomers(ctx context.Context, db *sql.DB) (customers, error) {
	_, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS customers (id TEXT PRIMARY KEY, key_hash BLOB UNIQUE NOT NULL,
			plan TEXT NOT NULL, own_tokens INTEGER, signed_up INTEGER NOT NULL);
		INSERT OR IGNORE INTO customers VALUES
			('customer-1', $1, 'free', NULL, unixepoch('2026-01-31 10:00')),
			('customer-2', $2, 'paid', NULL, unixepoch('2026-06-15 08:30')),
			('customer-3', $3, 'paid', 5000000, unixepoch('2026-09-03 17:45'))`,
		hashOf("free-key"), hashOf("paid-key"), hashOf("partner-key"))
	return customers{db}, err
}

func hashOf(apiKey string) []byte {
	sum := sha256.Sum256([]byte(apiKey))
	return sum[:]
}

type callerKey struct{}

// authenticate finds who is calling. It treats a key that it does not know as none, so that inventing
// keys gains no quota.
func (c customers) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var id string
		err := c.db.QueryRowContext(r.Context(), "SELECT id FROM customers WHERE key_hash = ?", hashOf(r.Header.Get("X-API-Key"))).Scan(&id)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			http.Error(w, "API keys cannot be checked now", http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, id)))
	})
}

// callerOf returns the id of the customer who is calling, or "".
func callerOf(r *http.Request) string {
	id, _ := r.Context().Value(callerKey{}).(string)
	return id
}

func (c customers) lookUp(ctx context.Context, id string) (policy.Customer, error) {
	var found policy.Customer
	var ownTokens sql.NullInt64
	var signedUp int64
	row := c.db.QueryRowContext(ctx, "SELECT plan, own_tokens, signed_up FROM customers WHERE id = ?", id)
	if err := row.Scan(&found.Plan, &ownTokens, &signedUp); err != nil {
		return found, fmt.Errorf("looking up a customer: %w", err)
	}
	found.Anchor = time.Unix(signedUp, 0)
	if ownTokens.Valid {
		found.Quotas = map[string]int64{"tokens": ownTokens.Int64}
	}
	return found, nil
}
