package algo

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// chargeFull returns the receipt of a new charge, with all its fields.
func (b *twinBuckets) chargeFull(plan *Limit, units int64) Receipt {
	b.charge(plan, units, false)
	return b.running[len(b.running)-1].Receipt
}

// given refunds units of a charge, and returns how many came back.
func (b *twinBuckets) given(plan *Limit, charge Receipt, units int64) int64 {
	state := b.state
	before := plan.Used(&state, b.now)
	b.order++
	plan.Adjust(&b.state, &b.book, b.now, b.order, charge, -units)
	return before - plan.unitsIn(&b.state)
}

func TestAnEraOfAnExpiredHistoryIsNotTakenForOneOfTheNext(t *testing.T) {
	slow, fast := planOf(1), planOf(2)
	for name, end := range map[string]func(b *twinBuckets, ahead Receipt){
		"reset":  func(b *twinBuckets, _ Receipt) { b.reset(slow) },
		"refund": func(b *twinBuckets, ahead Receipt) { b.given(slow, ahead, 100); b.now += 10e9 },
		"plan":   func(b *twinBuckets, _ Receipt) { b.charge(fast, 2, false); b.now += 60e9 },
	} {
		for _, nextOrder := range []int64{5000, 10} { // The store's clock may have gone back.
			b := newTwinBuckets(t, 0)
			b.order, b.ordersRise = 1000, true
			b.charge(slow, 1, false)
			b.reset(slow)
			b.now += 5e9
			ahead, charge := b.chargeFull(slow, 100), b.chargeFull(slow, 10)
			require.NotZero(t, charge.Era)

			b.book.History, b.order = History{}, nextOrder
			end(b, ahead)
			b.charge(slow, 500, false)
			assert.Zero(t, b.given(slow, charge, 10), "%s at order %d", name, nextOrder)
		}
	}
}

func TestAWindowsChargeFromTheInstantOfOneResetIsWipedOutByTheNext(t *testing.T) {
	for _, pause := range []int64{0, 1, 1e9, 3600e9} {
		b, l := newTwinBuckets(t, 0), new(Limit{Kind: FixedWindow, Quota: 5, Burst: 5, Window: 7200e9}.Derive())
		b.ordersRise = true
		b.charge(l, 5, false)
		b.reset(l)
		full := b.chargeFull(l, 5)
		b.now += pause
		if pause == 3600e9 { // A full store may drop it.
			b.book.History = History{}
		}
		b.reset(l)
		since := b.chargeFull(l, 5)
		assert.Zero(t, b.given(l, full, 5), pause)
		assert.Zero(t, b.given(l, Receipt{Stamp: full.Stamp}, 5), pause)
		assert.EqualValues(t, 5, b.given(l, Receipt{Stamp: since.Stamp}, 5), pause)
	}
}

func TestAMarkTellsItsEraWhileThereAreFewBases(t *testing.T) {
	type marked struct{ stamp, receipt, era int64 }
	random, now := rand.New(rand.NewPCG(1, 5)), int64(1.8e18)
	var h History
	var all []marked
	for step := range int64(20_000) {
		now += 1000 * random.Int64N(3)
		stamp := now + 1000*(1+step)
		all = append(all, marked{stamp, Pack(stamp, h.BucketMark(stamp)), h.Era})
		h.NoteBucketReset(1, now, stamp)
		require.LessOrEqual(t, len(h.Bases), 8)
	}
	for _, c := range all[1:] {
		era := h.eraOf(Receipt{Stamp: c.receipt}.Unpacked())
		require.LessOrEqual(t, era, c.era)
		require.True(t, era == c.era || c.stamp <= now, "a charge that still counts")
	}
}

func TestTheOldestBasesAreJoined(t *testing.T) {
	var h History
	for i := range 2 * MaxLedgerEntries {
		h.NoteBucketReset(7, 0, 1e7*int64(i*i*i*i*i+1))
	}
	h.NoteBucketReset(7, 0, 9e17)
	require.Len(t, h.Bases, MaxLedgerEntries)
	assert.EqualValues(t, 7, h.Bases[0].Era)
}

func TestABurstOfChargesIsRefundedNearlyInFull(t *testing.T) {
	b, plan := newTwinBuckets(t, 0), planOf(1)
	for range 200 {
		b.charge(plan, 4, true)
	}
	b.now += 4e9
	for len(b.running) > 0 {
		b.refund(plan)
	}
	assert.LessOrEqual(t, b.lost, int64(20))
}

func TestADamagedHistoryCannotBeRead(t *testing.T) {
	bases := []Base{{}}
	assert.True(t, (&History{Era: 1, Bases: bases, Changes: []RateChange{{}, {Rate: 1}}}).CanRead())
	for name, h := range map[string]History{
		"no base":        {Era: 1},
		"no era":         {Bases: bases},
		"a later rate 0": {Era: 1, Bases: bases, Changes: []RateChange{{}, {}}},
		"too many runs":  {Era: 1, Bases: bases, Runs: make([]Run, MaxLedgerEntries+1)},
	} {
		assert.False(t, h.CanRead(), name)
	}
}
