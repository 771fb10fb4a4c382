package modeltest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// This file draws a world: its limits, and the routes that requests take through them.

const (
	tokenBucket    = "token bucket"
	leakyBucket    = "leaky bucket"
	fixedWindow    = "fixed window"
	slidingLog     = "sliding log"
	slidingCounter = "sliding counter"
	inFlight       = "in flight"
)

var algorithms = []string{tokenBucket, leakyBucket, fixedWindow, slidingLog, slidingCounter, inFlight}

// count is a limit's usage, which several limiter values may share.
type count struct {
	name, algorithm string
	// quota is what a window restores. Sizes are the bursts of a bucket's values, and the quotas of
	// any other's, from the smallest up.
	quota       int64
	sizes       []int64
	window, ban time.Duration
	isPrivate   bool // It has a memory store of its own.
}

func (c *count) isBucket() bool { return c.algorithm == tokenBucket || c.algorithm == leakyBucket }

func (c *count) largest() int64 { return c.sizes[len(c.sizes)-1] }

// terms bound a wait. The zero value allows none.
type terms struct {
	maxWait    time.Duration
	maxWaiters int
}

// rule is a ratelimit.Rule and its limiter value, as plain data.
type rule struct {
	*count
	size  int64
	queue terms
	// A user's wrapper may be on either side of the queue.
	wrapsCount, wrapsQueue bool

	perCaller                bool
	cost                     int64
	headroom                 int
	refund, estimate, dryRun bool
}

func (u rule) capacity() int64 { return u.size * int64(100-u.headroom) / 100 }

func (u rule) isQueued() bool { return u.queue != terms{} }

func (u rule) String() string {
	text := fmt.Sprintf("%s size %d cost %d headroom %d", u.name, u.size, u.cost, u.headroom)
	if u.isQueued() {
		text += fmt.Sprintf(" queue %v/%d", u.queue.maxWait, u.queue.maxWaiters)
	}
	names := []string{"wrapsCount", "wrapsQueue", "perCaller", "refund", "estimate", "dryRun"}
	for i, isSet := range []bool{u.wrapsCount, u.wrapsQueue, u.perCaller, u.refund, u.estimate, u.dryRun} {
		if isSet {
			text += " " + names[i]
		}
	}
	return text
}

// slot is one key of one count.
type slot struct {
	*count
	key string
}

// world is all that stays the same during a run.
type world struct {
	counts     []*count
	routes     [][]rule
	callers    []string
	refundWait terms
	hasQueues  bool
	// isCrowd makes one key take more charges and refunds than a store remembers singly.
	isCrowd bool
}

func (w *world) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "refund wait %v/%d\n", w.refundWait.maxWait, w.refundWait.maxWaiters)
	for _, c := range w.counts {
		fmt.Fprintf(&text, "%s: %s %d per %v, sizes %v, ban %v, private %t\n",
			c.name, c.algorithm, c.quota, c.window, c.sizes, c.ban, c.isPrivate)
	}
	for i, route := range w.routes {
		fmt.Fprintf(&text, "route %d: %q\n", i, route)
	}
	return text.String()
}

// slots returns every slot that a request can reach.
func (w *world) slots() (slots []slot) {
	for _, route := range w.routes {
		for _, u := range route {
			for _, caller := range w.callers {
				if s := u.slotOf(caller); !slices.Contains(slots, s) {
					slots = append(slots, s)
				}
			}
		}
	}
	return slots
}

func (u rule) slotOf(caller string) slot {
	if u.perCaller {
		return slot{u.count, caller}
	}
	return slot{u.count, "all"}
}

// dice draws a run's choices.
type dice struct{ *rand.Rand }

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// drawWorld returns a world in which requests wait only if mayWait is set. Some seeds are given to
// situations that a free mix seldom reaches.
func drawWorld(d dice, seed uint64, mayWait bool) *world {
	switch {
	case seed%8 == 2 && mayWait:
		return drawTwoQueues(d)
	case seed%8 == 3:
		return drawRefunds(d)
	case d.chance(6):
		return drawCrowd(d, mayWait)
	}
	w := &world{callers: []string{"ann", "bob", "cy"}[:pick(d, 1, 2, 3, 3)], hasQueues: mayWait && d.chance(65)}
	if mayWait {
		w.refundWait = pick(d, terms{}, defaultRefundWait, terms{1500 * time.Millisecond, 3})
	}
	for i := range pick(d, 1, 1, 2, 2, 3) {
		w.counts = append(w.counts, w.drawCount(d, i))
	}
	queue := drawQueue(d)
	for range 2 + d.IntN(3) {
		var route []rule
		for _, i := range d.Perm(len(w.counts))[:1+d.IntN(len(w.counts))] {
			route = append(route, w.drawRule(d, w.counts[i], queue))
		}
		if d.chance(8) {
			route = append(route, route[0])
		}
		if dry := w.drawRule(d, pick(d, w.counts...), queue); dry.ban == 0 && d.chance(20) {
			dry.dryRun = true
			route = slices.Insert(route, d.IntN(len(route)+1), dry)
		}
		for i, u := range route { // The reference does not cap estimates.
			route[i].estimate = u.estimate && canFit(route, u.count)
		}
		w.routes = append(w.routes, route)
	}
	return w
}

// canFit reports whether an unused count c has room for all that route asks of it.
func canFit(route []rule, c *count) bool {
	need, size, headroom := int64(0), c.largest(), 0
	for _, u := range route {
		if u.count == c {
			need, size, headroom = need+u.cost, min(size, u.size), max(headroom, u.headroom)
		}
	}
	return need <= rule{size: size, headroom: headroom}.capacity()
}

// drawCount keeps each window a multiple of 60 ms and each quota a divisor of 60. So every wait is
// a whole number of milliseconds, and no store's rounding shows.
func (w *world) drawCount(d dice, i int) *count {
	c := &count{
		name: fmt.Sprint("c", i), algorithm: pick(d, algorithms...), quota: 1 + d.Int64N(6),
		window: pick(d, 600*time.Millisecond, 3*time.Second, 3*time.Second, 12*time.Second), isPrivate: d.chance(25),
	}
	c.sizes = []int64{c.quota}
	if c.isBucket() {
		c.sizes[0] = 1 + d.Int64N(6)
	}
	if !c.isPrivate && c.sizes[0] > 1 && d.chance(30) {
		c.sizes = []int64{1 + d.Int64N(c.sizes[0]-1), c.sizes[0]}
	}
	if c.algorithm != inFlight && (i > 0 || !w.hasQueues) && d.chance(45) {
		c.ban = pick(d, c.window/6, c.window/2, 2*c.window)
	}
	return c
}

func drawQueue(d dice) terms {
	return terms{pick(d, time.Second, 3*time.Second, 9*time.Second, 30*time.Second), pick(d, 1, 3, 4, 6)}
}

func (w *world) drawRule(d dice, c *count, usualQueue terms) rule {
	u := rule{
		count: c, size: pick(d, c.sizes...), wrapsCount: d.chance(12), wrapsQueue: d.chance(12), perCaller: d.chance(20),
		cost: pick[int64](d, 1, 1, 1, 1, 1, 1, 2, 2, 3, 0), refund: d.chance(30), estimate: d.chance(20),
	}
	if u.cost > 0 {
		u.headroom = pick(d, 0, 0, 0, 20, 50)
	}
	if u.cost > u.capacity() && d.chance(90) {
		u.cost, u.headroom = 1, 0
	}
	if w.hasQueues && c.ban == 0 && (c == w.counts[0] && d.chance(85) || d.chance(25)) {
		u.queue = pick(d, usualQueue, usualQueue, drawQueue(d))
	}
	return u
}

// drawTwoQueues returns a world in which some requests need two queued limits, and others keep each busy.
func drawTwoQueues(d dice) *world {
	w := &world{callers: []string{"ann", "bob"}, hasQueues: true, refundWait: defaultRefundWait}
	var both []rule
	for i := range 2 {
		c := w.drawCount(d, i)
		c.ban = 0
		w.counts = append(w.counts, c)
		both = append(both, rule{count: c, size: c.largest(), cost: 1, queue: terms{30 * time.Second, 6}, wrapsQueue: d.chance(12)})
	}
	w.routes = [][]rule{both, both, both[:1], both[1:]}
	return w
}

// drawRefunds returns a world with one bucket, whose charges come back in any order while it drains.
func drawRefunds(d dice) *world {
	c := &count{name: "c0", algorithm: tokenBucket, quota: 2, sizes: []int64{6 + d.Int64N(10)}, window: 600 * time.Millisecond}
	return &world{counts: []*count{c}, callers: []string{"ann"}, routes: [][]rule{
		{{count: c, size: c.largest(), cost: 1, refund: true}},
		{{count: c, size: c.largest(), cost: 3, refund: true}},
	}}
}

// drawCrowd returns a world with one key, which takes more charges than a store tells apart.
func drawCrowd(d dice, mayWait bool) *world {
	c := &count{
		name: "c0", algorithm: pick(d, tokenBucket, tokenBucket, tokenBucket, fixedWindow, slidingLog, slidingCounter),
		quota: 60, sizes: []int64{60}, window: time.Minute,
	}
	w := &world{counts: []*count{c}, callers: []string{"ann"}, isCrowd: true, routes: [][]rule{
		{{count: c, size: 60, cost: 1, refund: true}},
		{{count: c, size: 60, cost: 1, refund: true, wrapsCount: true}},
		{{count: c, size: 60, cost: 2, estimate: true}},
	}}
	if mayWait {
		w.refundWait = pick(d, terms{}, defaultRefundWait)
	}
	return w
}
