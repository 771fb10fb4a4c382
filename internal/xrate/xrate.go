// Package xrate adapts a rate.Limiter from golang.org/x/time to the store contract. All keys share its one bucket.
package xrate

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/wide"
)

// Bucket is both the store.Backend and its only store.Counter.
type Bucket struct {
	limiter *rate.Limiter
	clock   store.Clock

	mu sync.Mutex // guards the fields below
	// latest is the latest time that the clock has shown. The limiter is never given an earlier one,
	// because it would then refill for the same period twice.
	latest time.Time
	ledger algo.Ledger
	order  int64 // numbers the charges and changes, for the ledger
	// seen is the bucket after the last call, which shows if other code has set another rate since.
	seen algo.Level
}

// New returns the Bucket of limiter. Other code can keep using limiter directly.
func New(limiter *rate.Limiter) *Bucket { return &Bucket{limiter: limiter} }

// Bind implements store.Backend.
func (b *Bucket) Bind(spec *store.Spec) (store.Counter, error) {
	b.clock = spec.Clock
	return b, nil
}

// Remote implements store.Backend.
func (*Bucket) Remote() bool { return false }

// Group implements store.Counter.
func (b *Bucket) Group(string) any { return b }

// level is the bucket at one moment.
type level struct {
	now               time.Time     // Bucket.latest
	lag               time.Duration // how far the clock is behind now
	tokens, perSecond float64
	burst             int64
}

// read returns the level now. The caller holds b.mu.
func (b *Bucket) read() level {
	now := time.Now()
	if b.clock != nil {
		now = b.clock.Now()
	}
	if now.After(b.latest) {
		b.latest = now
	}
	l := level{b.latest, b.latest.Sub(now), b.limiter.TokensAt(b.latest), float64(b.limiter.Limit()), int64(b.limiter.Burst())}
	if last := b.seen; last.Rate != 0 && last.Rate != l.rate() {
		b.order++
		b.ledger.NoteRate(b.order, last.Now, algo.Level{Now: l.now.UnixNano(), End: last.End, Rate: last.Rate}, l.rate())
	}
	b.see(&l)
	return l
}

func (b *Bucket) see(l *level) {
	b.seen = algo.Level{Now: l.now.UnixNano(), End: l.lastStamp(), Rate: l.rate()}
}

// rate returns the tokens in a billion seconds, as the ledger needs a whole number above 0.
func (l *level) rate() int64 { return int64(min(max(l.perSecond*1e9, 1), 1<<62)) }

// until returns the time until the bucket holds the given number of tokens.
func (l *level) until(tokens float64) time.Duration {
	wait := float64(l.lag) + math.Ceil((tokens-l.tokens)/l.perSecond*1e9)
	switch {
	case wait >= float64(algo.Never):
		return algo.Never
	case wait > 0:
		return time.Duration(wait)
	}
	return 0
}

// restored returns when the bucket is full again, in Unix nanoseconds.
func (l *level) restored() int64 {
	return l.now.Add(min(l.until(float64(l.burst))-l.lag, algo.Never/4)).UnixNano()
}

// lastStamp returns a whole microsecond that no charge's stamp is after, even if the floats were rounded another way.
func (l *level) lastStamp() int64 { return algo.CeilMicro(l.restored() + 500) }

// restored returns when the refill has returned a charge, of which so many units are to be refunded.
func (b *Bucket) restored(l *level, charge algo.Receipt, units int64) int64 {
	refillTime := int64(min(float64(units)/l.perSecond*1e9, float64(algo.MaxRecovery)))
	return b.ledger.Restored(charge, l.now.UnixNano(), l.rate(), refillTime)
}

// counting returns how many of a charge's units the refill has not returned yet.
func (b *Bucket) counting(l *level, charge algo.Receipt, units int64) int64 {
	if units == 0 || b.ledger.IsBucketReset(charge) {
		return 0
	}
	refilledAt := time.Unix(0, b.restored(l, charge, units))
	if l.perSecond == 0 && refilledAt.After(l.now) {
		return units
	}
	left := refilledAt.Sub(l.now).Seconds() * l.perSecond
	return int64(min(float64(units), max(math.Round(left), 0)))
}

// Take implements store.Counter.
func (b *Bucket) Take(_ context.Context, ops []*store.Op, commit bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	l, total := b.read(), int64(0)
	for _, op := range ops {
		b.answer(&l, op, max(op.Need, wide.Add(total, op.Cost)))
		commit = commit && !op.Blocks()
		if op.Allowed {
			total = wide.Add(total, op.Cost)
		}
	}
	if !commit {
		return nil
	}
	isTaken := b.limiter.Limit() == rate.Inf || b.limiter.AllowN(l.now, int(total))
	if !isTaken { // Other code has taken tokens since the level was read.
		for _, op := range ops {
			op.Refuse(max(time.Duration(float64(total)/l.perSecond*1e9), 1))
		}
		return nil
	}
	for _, op := range ops {
		if !op.Allowed {
			continue
		}
		l.tokens -= float64(op.Cost)
		b.answer(&l, op, 0)
		b.order++
		op.Allowed, op.Charged, op.Order, op.Era = true, true, b.order, b.ledger.Era
		if op.Open != store.Final && op.Cost > 0 {
			b.ledger.AddOpen(op.FullReceipt().Receipt, op.Open.Units(op.Cost))
		}
		op.Receipt = algo.Pack(op.Receipt, b.ledger.BucketMark(op.Receipt))
	}
	b.see(&l)
	return nil
}

// IsNear implements store.Counter.
func (*Bucket) IsNear(string) bool { return true }

// TakeAlone implements store.Counter.
func (b *Bucket) TakeAlone(ctx context.Context, limit *algo.Limit, key string, cost int64, _ bool) store.Answer {
	lone := &struct { // One allocation holds both.
		op  store.Op
		ops [1]*store.Op
	}{op: store.Op{Counter: b, Limit: limit, Key: key, Cost: cost, Need: cost}}
	lone.ops[0] = &lone.op
	if err := b.Take(ctx, lone.ops[:], true); err != nil {
		return store.Answer{Err: err}
	}
	return lone.op.Answer
}

// answer sets op's answer to whether need fits in l. It charges nothing.
func (b *Bucket) answer(l *level, op *store.Op, need int64) {
	op.Answer = store.Answer{At: l.now.Add(-l.lag).UnixNano()}
	if b.limiter.Limit() == rate.Inf {
		op.Decision = algo.Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}
		return
	}
	capacity := algo.Capacity(l.burst, op.Headroom)
	kept := float64(l.burst - capacity)
	d := &op.Decision
	d.Limit, d.Remaining, d.Receipt = capacity, int64(max(l.tokens-kept, 0)), l.restored()
	d.Allowed = need <= capacity && (need == 0 || l.until(kept+float64(need)) <= l.lag)
	switch {
	case need > capacity:
		d.RetryAfter, d.ResetAfter = algo.Never, algo.Never
	case !d.Allowed:
		b.refuse(l, op, kept+float64(need))
	case d.Remaining > 0:
		d.ResetAfter = l.until(float64(l.burst))
	case capacity > 0:
		d.ResetAfter = l.until(kept + 1)
	}
}

// refuse sets the wait of op, which needs the bucket to hold the given number of tokens. Open charges may be refunded,
// so they do not lengthen the wait.
func (b *Bucket) refuse(l *level, op *store.Op, tokens float64) {
	var back algo.OpenUnits
	for _, open := range b.ledger.Open {
		back.All += b.counting(l, open.Newest, open.All)
		back.Refundable += b.counting(l, open.Newest, open.Refundable)
	}
	spare := l.tokens + float64(back.All) - tokens
	if back.All > 0 && spare >= 0 {
		op.RetryAfter = max(l.until(tokens), 1)
		op.BlameOpenCharges(int64(spare), back)
		return
	}
	op.RetryAfter = max(l.until(tokens-float64(back.All)), 1)
	op.ResetAfter = op.RetryAfter
}

// Adjust implements store.Counter.
func (b *Bucket) Adjust(_ context.Context, change store.Change) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ledger.Close(change.Receipt.Order, change.Open)
	l, charge, delta := b.read(), change.Receipt.Unpacked(), change.Delta
	if delta < 0 {
		delta = -b.counting(&l, charge, -max(delta, -algo.MaxQuota))
	}
	// ReserveN takes tokens even if that leaves a debt, but at most one burst in each call.
	// With a negative number it gives tokens back.
	const maxBursts = 1 << 16
	for i, left := 0, delta; i < maxBursts && left != 0 && l.burst > 0; i++ {
		step := max(min(left, l.burst), -l.burst)
		b.limiter.ReserveN(l.now, int(step))
		left -= step
	}
	before := b.seen
	after := b.read()
	if delta < 0 {
		b.order++
		b.ledger.NoteRefund(charge, b.restored(&l, charge, -delta), b.order, before, after.lastStamp())
	}
	return nil
}

// Reset implements store.Counter.
func (b *Bucket) Reset(context.Context, *algo.Limit, string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.read()
	b.order++
	b.ledger.Open = nil
	b.ledger.NoteBucketReset(b.order, l.now.UnixNano(), l.lastStamp())
	missing := math.Ceil(float64(l.burst) - l.tokens)
	b.limiter.ReserveN(l.now, -int(min(missing, math.MaxInt/2))) // The limiter drops any tokens above its burst.
	b.read()
	return nil
}

// LiftBan implements store.Counter. A rate.Limiter has no bans.
func (*Bucket) LiftBan(context.Context, *algo.Limit, string) error { return nil }
