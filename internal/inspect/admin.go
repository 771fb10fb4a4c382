package inspect

// This file holds what package admin borrows. The root package and package policy set the functions when
// they are imported.

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/track"
)

// Policy is what a policy has in force.
type Policy struct {
	Limits []PolicyLimit
	// KeyNames are those of Config.Keys.
	KeyNames []string
	// HasCallers and HasPlans tell whether the application reads those from requests.
	HasCallers, HasPlans bool
	// SizesByAddress is set if an exception gives some address a plan or limits of its own.
	SizesByAddress bool
}

// PolicyLimit is one of a policy's limits, as it is defined or as one client has it.
type PolicyLimit struct {
	// Limiter is a ratelimit.Limiter, or nil if the client is free of the limit.
	Limiter           any
	Name, Description string
	DryRun, IsForAll  bool
	// Key is the client's, unless that needs the parts that are Missing.
	Key     string
	Missing []string
}

var (
	// TrackOption returns the ratelimit.MiddlewareOption that feeds a tracker.
	TrackOption func(*track.Tracker) any
	// LimitOf describes a ratelimit.Limiter. To see inside a user's limiter, it takes cost 0 from that.
	LimitOf func(ctx context.Context, limiter any) track.Limit
	// PolicyInForce reads a *policy.Policy without asking its store.
	PolicyInForce func(policy any) Policy
	// ViewLimits reads a *policy.View without asking its store.
	ViewLimits func(view any) []PolicyLimit
)
