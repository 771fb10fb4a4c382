package policy

// This file watches the policy file, and reloads it when it changes.

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

const (
	pollInterval = time.Second
	quietPolls   = 2 // A file must stay the same for this many, since half a YAML file can be valid.
)

// Follow reloads the file whenever it has changed and then stayed the same for two seconds, until
// ctx ends. It compares the contents, so it also sees a file that was replaced, or a link that has a new target.
// It calls report once for each change, with nil if the new file is now in force. If report is nil, it logs instead.
func (p *Policy) Follow(ctx context.Context, report func(error)) {
	if report == nil {
		report = p.logReload
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var last snapshot
	for quiet := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		p.mu.Lock()
		if now := p.read(); now.equal(last) {
			quiet = min(quiet+1, quietPolls)
		} else {
			last, quiet = now, 0
		}
		due := quiet == quietPolls && !last.equal(p.tried)
		var err error
		if due {
			err = p.apply(last)
		}
		p.mu.Unlock()
		if due {
			report(err)
		}
	}
}

func (p *Policy) logReload(err error) {
	if err != nil {
		store.Logger(p.config.Logger).Error("policy: the old limits stay in force", "error", err)
		return
	}
	store.Logger(p.config.Logger).Info("policy: reloaded", "file", p.path)
}
