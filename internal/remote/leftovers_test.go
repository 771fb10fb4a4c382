package remote

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file tests that a store keeps nothing for longer than it needs it, and nothing beyond its bounds.

// switchable returns a store that is in an outage for as long as the flag is set.
func switchable(t *testing.T) (*Store, *atomic.Bool) {
	isDown := new(atomic.Bool)
	s, _ := start(t, func(context.Context, *Batch) error {
		if isDown.Load() {
			return errDown
		}
		return nil
	})
	return s, isDown
}

// bind returns a limit of 10 units an hour.
func bind(t *testing.T, s *Store, kind algo.Kind, ban *algo.Limit) *Counter {
	limit := algo.Limit{Kind: kind, Quota: 10, Burst: 10, Window: int64(time.Hour)}
	c, err := s.Bind(&store.Spec{Limit: limit.Derive(), ID: strconv.Itoa(int(kind)), Ban: ban, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	return c.(*Counter)
}

// charge takes units, and returns the function that gives them back.
func charge(t *testing.T, c *Counter, units int64) (refund func()) {
	answer := c.TakeAlone(t.Context(), &c.spec.Limit, "k", units, true)
	require.True(t, answer.Allowed)
	return func() {
		require.NoError(t, c.Adjust(t.Context(), store.Change{Limit: &c.spec.Limit, Key: "k", Receipt: answer.FullReceipt(), Delta: -units}))
	}
}

func TestAStoreThatIsInUseDropsItsExpiredNotes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, isDown := switchable(t)
		c := bind(t, s, algo.FixedWindow, nil)
		isDown.Store(true)
		charge(t, c, 1)
		s.unreportedOf(new(c.op(Digest{}, &c.spec.Limit)), c.storeNow())
		isDown.Store(false)
		require.NoError(t, s.Flush(t.Context()))
		require.Equal(t, []int{1, 1}, []int{s.writeBacks.count, s.unreported.count})

		time.Sleep(3 * time.Hour)
		charge(t, c, 1)
		assert.Equal(t, []int{0, 0}, []int{s.writeBacks.count, s.unreported.count})
	})
}

func TestALongOutageKeepsALostBatchOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, isDown := switchable(t)
		isDown.Store(true)
		charge(t, bind(t, s, algo.FixedWindow, nil), 1)
		time.Sleep(10*probeEvery + probeEvery/2)
		s.mu.Lock()
		assert.Len(t, s.laneOf(0).lost, 1)
		s.mu.Unlock()
		isDown.Store(false)
		require.NoError(t, s.Flush(t.Context()))
	})
}

func TestALeaseAndItsTimerEndWithTheLastUnitAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, isDown := switchable(t)
		isDown.Store(true)
		release := charge(t, bind(t, s, algo.InFlight, nil), 1)
		isDown.Store(false)
		time.Sleep(time.Second)
		release()
		time.Sleep(2 * renewEvery)
		s.mu.Lock()
		defer s.mu.Unlock()
		assert.Equal(t, leases{}, s.leases)
	})
}

func TestABanThatDoesNotFitInTheJournalStillHoldsInThisProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, func(context.Context, *Batch) error { return ErrClosed })
		c := bind(t, s, algo.FixedWindow, algo.NewBan(2*time.Hour))
		full := make(map[countKey]*usage, maxPending)
		for i := range maxPending {
			full[countKey{id: strconv.Itoa(i)}] = nil
		}
		s.laneOf(0).journal.usage = full
		charge(t, c, 10)
		assert.Equal(t, 2*time.Hour, c.TakeAlone(t.Context(), &c.spec.Limit, "k", 1, false).RetryAfter)
		_, _, dropped, _ := s.Stats()
		assert.EqualValues(t, 2, dropped, "the charge and the ban")
	})
}

// The scripted store tells no state, which says that it has not counted a write-back.
func TestRefundsThatWaitForAWriteBackAreBoundedAndGetNoMoreThanItCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var isDown atomic.Bool
		var refunded atomic.Int64
		answer := make(chan struct{})
		s, _ := start(t, func(_ context.Context, b *Batch) error {
			if isDown.Load() {
				return errDown
			}
			for _, call := range b.Calls {
				if op := call.Ops[0]; op.IsLate {
					<-answer
				} else if call.Verb == Adjust {
					refunded.Add(-op.Cost)
				}
			}
			return nil
		})
		c := bind(t, s, algo.TokenBucket, nil)
		isDown.Store(true)
		refundFirst, refundSecond := charge(t, c, 3), charge(t, c, 4)
		isDown.Store(false)
		time.Sleep(probeEvery)
		synctest.Wait()

		s.waitingRefunds = maxPending - 1
		refundFirst()
		go refundSecond()
		synctest.Wait()
		close(answer)
		require.NoError(t, s.Flush(t.Context()))
		_, _, dropped, _ := s.Stats()
		assert.EqualValues(t, 1, dropped)
		assert.Equal(t, maxPending-1, s.waitingRefunds)
		assert.Zero(t, refunded.Load())
	})
}

func TestLimitsOnOneClockShareOneTableOfKnownStates(t *testing.T) {
	s, _ := switchable(t)
	bind(t, s, algo.TokenBucket, nil)
	bind(t, s, algo.SlidingLog, nil)
	assert.Len(t, s.tables, 1)
}

func TestFlushWaitsForWhatAReplyLeadsTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := switchable(t)
		s.postLocking(&Call{Verb: Reset, then: func(*Reply) { time.Sleep(time.Second) }})
		begin := time.Now()
		require.NoError(t, s.Flush(t.Context()))
		assert.GreaterOrEqual(t, time.Since(begin), time.Second)
	})
}

func TestAFullJournalStillTakesTheChargesOfItsKeys(t *testing.T) {
	s, _ := switchable(t)
	c := bind(t, s, algo.FixedWindow, nil)
	op, j := c.op(Digest{}, &c.spec.Limit), new(journal)
	j.addCharge(s, &op, algo.Receipt{}, 1)
	for i := range maxPending {
		j.usage[countKey{id: "other " + strconv.Itoa(i)}] = nil
	}
	j.addCharge(s, &op, algo.Receipt{}, 2)
	assert.Equal(t, []algo.LateCharge{{Units: 3}}, j.usage[op.countKey()].charges)
}

// A grant that heard of its reply after all would hand out units that the store has been told to give back.
func TestACallThatWasGivenUpOnHearsOfNoReplyLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, isDown := switchable(t)
		c := bind(t, s, algo.FixedWindow, nil)
		var replies []*Reply
		call := c.op(Digest{}, &c.spec.Limit).call(Take)
		call.then = func(reply *Reply) { replies = append(replies, reply) }
		isDown.Store(true)
		s.postLocking(call)
		synctest.Wait()
		isDown.Store(false)
		require.NoError(t, s.Flush(t.Context()))
		assert.Equal(t, []*Reply{nil}, replies)
	})
}
