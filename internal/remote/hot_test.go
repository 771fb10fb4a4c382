package remote

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file tests the cases of hot keys that need a collision or a late timer.

func TestAKeyIsNotTakenForTheHotKeyInItsSlot(t *testing.T) {
	s := New(&scripted{func(context.Context, *Batch) error { return nil }}, Config{HotKeys: true})
	c := bind(t, s, algo.FixedWindow, nil)
	for range hotCalls {
		c.hot.see(c, "hot", 0)
	}
	require.NotNil(t, c.hot.find(c, "hot"))
	for i := range 20 * len(c.hot.keys) {
		require.Nil(t, c.hot.find(c, strconv.Itoa(i)))
	}
}

func TestAGrantEndsOnTimeThoughItsTimerIsLate(t *testing.T) {
	s, _ := switchable(t)
	c := bind(t, s, algo.FixedWindow, nil)
	op := &store.Op{Counter: c, Limit: &c.spec.Limit, Cost: 1, Need: 1}
	const until = int64(time.Second)
	g := &grant{op: c.op(Digest{}, op.Limit), units: 5, until: until}
	k := &hotKey{prepaid: prepaid{terms: termsOf(op), isAsking: true, grants: []*grant{g}}}
	assert.True(t, k.answer(op, until-1, true, true))
	assert.False(t, k.answer(op, until, true, true))
	assert.False(t, k.hasAnswer(until))
}

func TestAPrepaidUnitIsRefundedInTheStoreIfItsKeyIsNoLongerHot(t *testing.T) {
	var changes []int64
	s, _ := start(t, func(_ context.Context, b *Batch) error {
		changes = append(changes, b.Calls[0].Ops[0].Cost)
		return nil
	})
	c := bind(t, s, algo.FixedWindow, nil)
	require.NoError(t, c.Adjust(t.Context(), store.Change{Limit: &c.spec.Limit, Key: "k", Receipt: store.Receipt{IsPrepaid: true}, Delta: -1}))
	assert.Equal(t, []int64{-1}, changes)
}
