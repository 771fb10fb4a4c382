package policy

// This file reads the limits section, and makes a limiter for each size of a limit.

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	tokenBucket    = "token_bucket"
	leakyBucket    = "leaky_bucket"
	fixedWindow    = "fixed_window"
	slidingLog     = "sliding_log"
	slidingCounter = "sliding_counter"
	inFlight       = "in_flight"
	allServers     = "all_servers"

	defaultWaiters = 100
	maxWaiters     = 1_000_000
)

var constructors = map[string]func(int64, time.Duration, ...ratelimit.Option) (ratelimit.Limiter, error){
	tokenBucket:    ratelimit.NewTokenBucket,
	leakyBucket:    ratelimit.NewLeakyBucket,
	fixedWindow:    ratelimit.NewFixedWindow,
	slidingLog:     ratelimit.NewSlidingLog,
	slidingCounter: ratelimit.NewSlidingCounter,
}

// spec is all that a limiter is made of, so equal specs can have one limiter.
type spec struct {
	name, algorithm string
	rate            rate
	burst           int64
	ban             time.Duration
	zoneName        string // set for a calendar window
	allServers      bool   // It counts requests in flight in the store, and not in each process.
}

// limit is a named limit at one size: as it was defined, or as a plan, an exception or a customer has it.
type limit struct {
	*definition
	spec
	anchor   time.Time // a customer's, or zero
	limiter  ratelimit.Limiter
	sizeLine int // where the file gives this size
}

// definition is what a limit has at every size.
type definition struct {
	line            int
	chosenAlgorithm string         // empty if it was left out
	chosenZone      *time.Location // nil if it was left out
	key             ratelimit.KeyFunc
	keyNames        []string // of the parts that key joins
	shared          bool     // one count for everyone
	failuresOnly    bool
	dryRun          bool
	maxWait         time.Duration
	waiters         int
	charged         bool // by some route
}

func (c *compiler) defineLimit(name string, e entry) *limit {
	if name == "exempt" {
		e.key.fail("exempt is a word of the format: expected another name")
	}
	f := e.value.fieldsOr("rate", inFlight, "algorithm", "burst", "time_zone", "key", "failures_only",
		"ban", "queue", "dry_run", allServers)
	d := &definition{
		line: e.key.line,
		chosenAlgorithm: f["algorithm"].word("an algorithm",
			tokenBucket, leakyBucket, fixedWindow, slidingLog, slidingCounter),
		chosenZone:   parsed(f["time_zone"], "a time zone such as Europe/Paris", loadZone),
		failuresOnly: f["failures_only"].flag(),
		dryRun:       f["dry_run"].flag(),
	}
	d.key, d.keyNames = c.decodeKey(f["key"])
	d.shared = slices.Equal(d.keyNames, []string{allKey})
	if f[inFlight].present() {
		f.forbid(inFlight, "rate", "algorithm", "burst", "time_zone", "failures_only")
		d.chosenAlgorithm = inFlight
	} else if f[allServers].present() {
		f[allServers].fail("all_servers is for in_flight: a rate is shared whenever the store is")
	}
	if queue := f["queue"]; queue.present() {
		f.forbid("queue", "ban")
		q := queue.fieldsOr("wait", "waiters")
		d.maxWait = q.require(queue, "wait").duration()
		d.waiters = int(cmp.Or(q["waiters"].number(1, maxWaiters), defaultWaiters))
	}
	s := spec{name: name, ban: f["ban"].duration(), allServers: f[allServers].flag()}
	return c.size(limit{definition: d, spec: s}, e.value, f)
}

func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(strings.TrimSpace(name))
	switch {
	case err != nil:
		return nil, errors.New("this system has no such zone (a program can import time/tzdata)")
	case zone == time.Local:
		return nil, errors.New("servers could disagree about it")
	}
	return zone, nil
}

// resizeLimit returns l at the size that v gives, or nil for no limit.
func (c *compiler) resizeLimit(l *limit, v value) *limit {
	switch {
	case v.is("unlimited"):
		return nil
	case l.shared:
		v.fail("a limit with one count for all has one size: expected unlimited, or headroom on a route")
		return nil
	case l.algorithm == inFlight:
		return c.size(*l, v, v.fieldsOr(inFlight))
	}
	return c.size(*l, v, v.fieldsOr("rate", "burst"))
}

// size completes l with the size in f, the fields of v, and with its limiter.
func (c *compiler) size(l limit, v value, f fields) *limit {
	l.algorithm, l.zoneName, l.sizeLine = l.chosenAlgorithm, "", v.line
	if l.algorithm == inFlight {
		l.rate.quota = f.require(v, inFlight).number(0, maxCount)
	} else {
		l.rate = parsed(f.require(v, "rate"), "a rate such as 100/minute or 5/15m", parseRate)
		l.burst = f["burst"].number(1, maxCount)
		l.chooseAlgorithm(v)
	}
	if c.doc.err != nil {
		return &l
	}
	var err error
	l.limiter, err = c.limiterFor(&l)
	if err == nil && l.maxWait > 0 {
		l.limiter, err = ratelimit.NewQueue(l.limiter, l.maxWait, l.waiters)
	}
	if err != nil {
		v.fail("%s", strings.TrimPrefix(err.Error(), "ratelimit: "))
	}
	return &l
}

// chooseAlgorithm sets l's algorithm. A month is always a calendar window. A day is one if the limit is a
// fixed window or has a time zone.
func (l *limit) chooseAlgorithm(v value) {
	monthly := l.rate.window == calendarMonth
	if monthly || l.chosenZone != nil {
		l.algorithm = cmp.Or(l.algorithm, fixedWindow)
	}
	l.algorithm = cmp.Or(l.algorithm, tokenBucket)
	switch {
	case l.algorithm == fixedWindow && (monthly || l.rate.window == day):
		l.zoneName = l.zone().String()
	case monthly:
		v.fail("%s needs a window of one length: %v", l.algorithm, errMonths)
	case l.chosenZone != nil:
		v.fail("time_zone is for the calendar: expected a fixed_window of a day or a month")
	}
}

// hasCaller reports whether each caller has counts of its own.
func (d *definition) hasCaller() bool { return slices.Contains(d.keyNames, callerKey) }

func (d *definition) zone() *time.Location { return cmp.Or(d.chosenZone, time.UTC) }

// limiterFor returns the limiter for l's spec. It reuses one from before a reload, so that waiters keep their order.
func (c *compiler) limiterFor(l *limit) (limiter ratelimit.Limiter, err error) {
	limiter = cmp.Or(c.limiters[l.spec], c.oldLimiters[l.spec])
	if limiter == nil {
		limiter, err = c.policy.newLimiter(l)
	}
	c.limiters[l.spec] = limiter
	return limiter, err
}

func (p *Policy) newLimiter(l *limit) (ratelimit.Limiter, error) {
	opts := []ratelimit.Option{ratelimit.WithName(l.name), ratelimit.WithStore(p.config.Store), ratelimit.WithLogger(p.config.Logger)}
	if p.config.Clock != nil {
		opts = append(opts, ratelimit.WithClock(p.config.Clock))
	}
	if l.burst > 0 {
		opts = append(opts, ratelimit.WithBurst(l.burst))
	}
	if l.ban > 0 {
		opts = append(opts, ratelimit.WithBan(l.ban))
	}
	switch {
	case l.allServers:
		return ratelimit.NewInFlight(l.rate.quota, opts...)
	case l.algorithm == inFlight:
		return ratelimit.NewInFlight(l.rate.quota, append(opts, ratelimit.WithStore(p.memory))...)
	case l.zoneName != "":
		return ratelimit.NewCalendarWindow(l.rate.quota, l.period(), l.zone(), opts...)
	}
	return constructors[l.algorithm](l.rate.quota, l.rate.window, opts...)
}

// period is that of a calendar window.
func (l *limit) period() ratelimit.Period {
	if l.rate.window == calendarMonth {
		return ratelimit.Month
	}
	return ratelimit.Day
}

// limitNamed returns the limit that v names, or nil after an error.
func (c *compiler) limitNamed(v value) *limit {
	l := c.limits[v.name()]
	if v.present() && l == nil {
		v.expected("a name from the limits section")
	}
	return l
}
