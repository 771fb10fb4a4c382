package admin

// This file resets counts and lifts bans, and logs who did it.

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/store"
)

type change struct {
	do             func(context.Context, ratelimit.Limiter, string) error
	logged, notice string
}

// changes maps the value of do in a URL to its change.
var changes = map[string]change{
	"reset": {
		do:     func(ctx context.Context, l ratelimit.Limiter, key string) error { return l.Reset(ctx, key) },
		logged: "reset a count", notice: "The count has been reset.",
	},
	"lift": {do: ratelimit.LiftBan, logged: "lift a ban", notice: "The ban has been lifted. The count is unchanged."},
}

// apply makes a change to the count of s that has the id.
func (p *page) apply(ctx context.Context, c change, s subject, id, operator string) *problem {
	found := p.countsOf(ctx, s)
	i := slices.IndexFunc(found.counts, func(c count) bool { return c.isReadable() && p.idOf(c.Sighting) == id })
	if i < 0 {
		return cmp.Or(found.failure, &problem{http.StatusNotFound, "The client has no such count. The limits may have changed, so look it up again."})
	}
	target := found.counts[i]
	client := p.nameOf(ctx, target.Sighting)
	log := store.Logger(p.Logger).With("operator", operator, "action", c.logged, "limit", target.Name, "client", client.String())
	if err := c.do(ctx, limiterOf(target.Limit), target.Key); err != nil {
		failure := storeProblem(err)
		log.ErrorContext(ctx, "ratelimit: an operator's change failed", "error", failure.Text)
		failure.Text += " The change may not have been made."
		return failure
	}
	p.history.ForgetBan(target.Sighting)
	log.InfoContext(ctx, "ratelimit: an operator made a change")
	return nil
}
