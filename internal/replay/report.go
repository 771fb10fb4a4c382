package replay

// This file declares a replay's result. Its JSON is that of the command, which docs/replay.md describes.

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/accesslog"
)

// Tally is what happened to some requests.
type Tally struct {
	Requests int64 `json:"requests"`
	Refused  int64 `json:"refused"`
	// Waited counts those that were admitted after a wait. The two times are of those waits.
	Waited         int64   `json:"waited"`
	WaitSeconds    float64 `json:"wait_seconds"`
	MaxWaitSeconds float64 `json:"max_wait_seconds"`
}

// Report is what a policy would have done.
type Report struct {
	Policy string    `json:"policy"`
	Logs   []string  `json:"logs"`
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`

	Tally
	Denied int64 `json:"denied"` // those of the refused that an exception denies
	// Logged429 counts the log's own refusals, and Logged429Refused those of them that the replay refuses too.
	Logged429        int64 `json:"logged_429"`
	Logged429Refused int64 `json:"logged_429_refused"`
	accesslog.Summary

	Clients             int64   `json:"clients"`
	ClientsRefused      int64   `json:"clients_refused"`
	ShareClientsRefused float64 `json:"share_of_clients_refused"`
	// IsEstimated is set if there were too many clients to count each exactly.
	IsEstimated bool `json:"estimated"`

	Limits     []Limit  `json:"limits"`
	Routes     []Route  `json:"routes"`
	TopClients []Client `json:"top_clients"`
	Timeline   Timeline `json:"timeline"`
	Notes      []string `json:"notes"`
}

// Limit is what one limit did. A request that several limits refuse counts for each.
type Limit struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	IsSimulated bool   `json:"simulated"`
	IsDryRun    bool   `json:"dry_run"` // Its refusals are those that it would have made.
	Tally
	RefusedInBan   int64 `json:"refused_in_ban"`
	ClientsRefused int64 `json:"clients_refused"`
	// RefusedByStep has a count for each step of the timeline, or none if there was no refusal.
	RefusedByStep []int64 `json:"refused_by_step"`
}

// Route is what happened on one of the policy's routes.
type Route struct {
	Route string `json:"route"` // "*" for the default
	Tally
}

// Client is what happened to one caller, or to an address without one.
type Client struct {
	Client string `json:"client"`
	Tally
	// Limit is the one that last refused or delayed it, or empty if an exception denied it.
	Limit string `json:"limit"`
}

// Timeline counts requests by their arrival, in steps of one length.
type Timeline struct {
	Start       time.Time `json:"start"`
	StepSeconds int64     `json:"step_seconds"`
	Requests    []int64   `json:"requests"`
	Refused     []int64   `json:"refused"`
	Waited      []int64   `json:"waited"`
}

func (t *Tally) add(isRefused bool, wait time.Duration) {
	t.Requests++
	if isRefused {
		t.Refused++
	} else if wait > 0 {
		t.Waited++
		t.WaitSeconds += wait.Seconds()
		t.MaxWaitSeconds = max(t.MaxWaitSeconds, wait.Seconds())
	}
}
