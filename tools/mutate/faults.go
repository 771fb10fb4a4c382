package main

// This file lists the named faults: mistakes of design, which the model test must catch.

// fault is a deliberate mistake: the text right, which its file must have once, becomes wrong.
type fault struct{ name, file, right, wrong string }

var faults = []fault{
	// Law 9: who goes next, and who has to leave.
	{"priority-inverted", "internal/line/turns.go", "return f.Headroom < other.Headroom", "return f.Headroom > other.Headroom"},
	{"turn-not-rotated", "internal/line/turns.go", "p.flow.turn = now", "_ = now"},
	{"cancel-ends-turn", "internal/engine/lines.go", "if wasServed {", "if true {"},
	{"oldest-displaced", "internal/line/seats.go", "return longest.newest()", "return longest.seats.front"},
	{"equal-caller-displaced", "internal/line/seats.go", "> own+1:", "> own:"},
	{"low-priority-never-displaced", "internal/line/seats.go", "case longest.Headroom > newcomer.Headroom:", "case false:"},
	{"line-one-too-long", "internal/engine/lines.go", "l.seats.Len() >= maxWaiters", "l.seats.Len() > maxWaiters"},
	{"newcomer-overtakes", "internal/engine/backlog.go", "case isBehind:", "case isBehind && r.waiter != nil:"},
	{"refund-rule-overtakes", "internal/engine/backlog.go", "op.Open == store.Refundable || op.HasWaited", "op.HasWaited"},
	{"backlog-overstated", "internal/engine/backlog.go", "refills -= b.capacity", "refills += b.capacity"},

	// Waking and leaving.
	{"cancelled-keeps-place", "internal/engine/waiter.go", "w.leave(false)\n\tw.request.Ops.GiveBack(ctx)", "w.request.Ops.GiveBack(ctx)"},
	{"seat-not-freed", "internal/engine/lines.go", "l.seats.Free(&s.Seat)", ""},
	{"gate-not-left", "internal/engine/position.go", "w.leaveGate(wasServed)", ""},
	{"held-units-not-released", "internal/engine/position.go", "if l.holder.Load() == w {", "if false {"},
	{"no-wake-on-refund", "internal/engine/charge.go", "false\n\t\tc.count.wake(c.key)", "false"},
	{"no-wake-on-close", "internal/engine/charge.go", "\n\tc.count.wake(c.key)", ""},
	{"no-wake-on-reset", "internal/engine/limiter.go", "error {\n\tdefer l.wake(key)", "error {"},
	{"waits-too-long", "internal/engine/waiter.go", "timeLeftIn(w.queue) + 1", "timeLeftIn(w.queue) + time.Second"},

	// Law 8: open charges.
	{"open-charge-not-closed", "internal/engine/charge.go", "_ = c.count.Counter.Adjust(ctx, change)", "_ = change"},
	{"agreed-charge-stays-open", "internal/engine/joint.go", "c.close(ctx, c.reading == nil || c.size.Calendar == nil)", ""},
	{"open-charges-start-ban", "internal/store/op.go", "-back.All)", ")"},
	{"open-charges-long-wait", "internal/store/op.go", "a.RetryAfter = min(a.RetryAfter, algo.UnknownWait)", ""},
	{"open-charges-lengthen-wait", "internal/store/op.go", "op.RetryAfter, op.ResetAfter = final.RetryAfter, final.RetryAfter", ""},
	{"waits-for-estimates", "internal/store/op.go", "if spare >= back.All-back.Refundable {", "if true {"},
	{"second-ban", "internal/store/op.go", "return ban.Used == 0 ||", "return true ||"},

	// Laws 1 and 4: what is given back, and what is charged.
	{"give-back-skipped", "internal/engine/joint.go", "r.Ops.GiveBack(ctx)", ""},
	{"cancelled-delay-not-given-back", "internal/engine/waiter.go", "w.request.Ops.GiveBack(ctx)", ""},
	{"reset-mark-ignored", "internal/algo/adjust.go", "case h.isReset(charge):", "case false:"},
	{"release-crosses-reset", "internal/algo/adjust.go", "if charge.Stamp == s.Part {", "if true {"},
	{"earlier-refunds-ignored", "internal/algo/bucket.go", "if h.Remembers() {", "if false {"},
	{"same-count-not-summed", "internal/engine/op.go", "op.earlier = wide.Add(op.earlier, other.Cost)", ""},
	{"dry-run-vetoes", "internal/store/op.go", "return !op.Allowed && !op.Optional", "return !op.Allowed"},
	{"dry-run-charges-shared-count", "internal/engine/op.go", "wide.Add(op.earlier, op.Cost), 0, true", "op.earlier, op.Cost, true"},
	{"wrapper-loses-queue", "internal/engine/own.go", "op.Queue = l.Queue", ""},

	// The same on Redis.
	{"redis-open-charges-start-ban", "redisstore/lua/joint.lua", " - (refusal.back and refusal.back.all or 0)", ""},
	{"redis-second-ban", "redisstore/lua/joint.lua", "refusal.storedAt >= banAt + banLength", "true"},
	{"redis-open-charge-not-closed", "redisstore/lua/ledger.lua", "if open.all <= 0 then table.remove(book.open, i) end", "open.all = charge.all"},
	{"redis-reset-mark-ignored", "redisstore/lua/history.lua", "return history.eraOf(h, charge) < h.resetEra", "return false"},
}
