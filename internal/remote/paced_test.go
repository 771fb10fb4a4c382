package remote

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file holds a driver that lets a test choose when and how each batch ends.

var errTurnedAway = errors.New("turned away")

// paced is a driver whose batches wait for the test. Its store admits everything, and counts the units in flight
// of one key.
type paced struct {
	scripted
	t        *testing.T
	arrivals chan sending
	isNearby bool
	inFlight int64
}

// sending is a batch that a paced driver has been given.
type sending struct {
	*Batch
	outcome chan error
}

func newPaced(t *testing.T) (*Store, *paced) {
	d := &paced{t: t, arrivals: make(chan sending, 10)}
	return New(d, Config{Timeout: time.Hour, Senders: 2, Unavailable: errDown}), d
}

func (d *paced) CanBeBrief() bool { return d.isNearby }

func (d *paced) Send(_ context.Context, b *Batch) error {
	sent := sending{b, make(chan error)}
	d.arrivals <- sent
	err := <-sent.outcome
	if err != nil && !errors.Is(err, errTurnedAway) {
		return err
	}
	for i, call := range b.Calls {
		b.Replies[i].Status = NotRun
		if err == nil && !b.OnlyIfRun {
			b.Replies[i] = Reply{Status: Done, Results: []Result{d.run(call.Verb, &call.Ops[0])}}
		}
	}
	return nil
}

func (d *paced) run(verb Verb, op *Op) Result {
	isHeld := op.Limit.Kind == algo.InFlight
	if isHeld && verb == Renew && op.IsLate {
		d.inFlight = op.Cost
	} else if isHeld {
		d.inFlight = max(d.inFlight+op.Cost, 0)
	}
	decision := algo.Decision{Allowed: true, Held: isHeld, Receipt: time.Now().UnixNano()}
	return Result{Answer: store.Answer{Decision: decision, Charged: verb == Take}}
}

// next returns the oldest batch that the test has not seen yet. There must be one.
func (d *paced) next() sending {
	d.t.Helper()
	synctest.Wait()
	require.NotEmpty(d.t, d.arrivals, "no batch has been sent")
	return <-d.arrivals
}

// answerAll runs the batches until no more are sent, and returns their calls.
func (d *paced) answerAll() (calls []*Call) {
	for synctest.Wait(); len(d.arrivals) > 0; {
		sent := d.next()
		calls = append(calls, sent.Calls...)
		sent.end(nil)
	}
	return calls
}

// startTake starts a take of units, and returns the function that starts giving them back. Each returns once its
// call has been decided, or waits for the store.
func (d *paced) startTake(c *Counter, units int64) (startRelease func()) {
	answers := make(chan store.Answer, 1)
	go func() { answers <- c.TakeAlone(d.t.Context(), &c.spec.Limit, "k", units, true) }()
	synctest.Wait()
	return func() {
		answer := <-answers
		change := store.Change{Limit: &c.spec.Limit, Key: "k", Receipt: answer.FullReceipt(), Delta: -units}
		go func() { assert.NoError(d.t, c.Adjust(d.t.Context(), change)) }()
		synctest.Wait()
	}
}

// startOutage fails a call of c.
func (d *paced) startOutage(c *Counter) {
	go c.TakeAlone(d.t.Context(), &c.spec.Limit, "other", 0, false)
	d.next().end(errDown)
}

// endOutage answers the probes, up to the trial. What is sent after that waits for the test.
func (d *paced) endOutage() {
	time.Sleep(probeEvery)
	for isOver := false; !isOver; {
		probe := d.next()
		isOver = probe.IsTrial
		probe.end(nil)
	}
}

// end lets the batch run, fail or be turned away, and waits for all that follows from that.
func (s sending) end(outcome error) {
	s.outcome <- outcome
	synctest.Wait()
}
