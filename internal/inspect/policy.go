package inspect

// This file declares what package admin reads from a policy.

import "github.com/ratelimit/ratelimit"

// Policies is set by package policy when it is imported. Its methods take that package's types, so package
// admin declares them.
var Policies any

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
	// Limiter is nil if the client is free of the limit.
	Limiter           ratelimit.Limiter
	Name, Description string
	DryRun, IsForAll  bool
	// Key is the client's key. It is empty if the client lacks some parts of it, which Missing names.
	Key     string
	Missing []string
}
