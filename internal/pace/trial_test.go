package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// trialRig feeds a trial the answers of a server whose limit is 100, and keeps the verdict.
type trialRig struct {
	trial
	now      instant
	callers  uint64
	reset    time.Duration
	isShared bool
}

func (g *trialRig) answer(caller uint64, remaining int64, isFirst bool) {
	found := g.weigh(sighting{
		caller: caller, sentAt: farFuture + g.now, answeredAt: farFuture + g.now + time.Millisecond,
		limit: 100, remaining: remaining, reset: g.reset, hasCount: true, isFirst: isFirst,
	}, g.isShared)
	g.isShared = found == fits || g.isShared && found != disproved
}

// answersUntil gives one new caller after another the same count, and returns how many it takes to change the verdict.
func (g *trialRig) answersUntil(isShared bool, remaining int64) (n int) {
	for ; g.isShared != isShared && n < 10_000; n++ {
		g.answerNew(remaining)
	}
	g.now += 100 * time.Millisecond // Later requests are no stragglers.
	return n
}

func (g *trialRig) answerNew(remaining int64) {
	g.now += time.Millisecond
	g.callers++
	g.answer(g.callers, remaining, true)
}

func TestTrialTakesLongerOnceCallersHaveProvedSeparate(t *testing.T) {
	g := &trialRig{reset: time.Minute}
	assert.Equal(t, 1+shortRun, g.answersUntil(true, 0))
	assert.Equal(t, 1, g.answersUntil(false, 99))
	assert.Equal(t, 1+longRun, g.answersUntil(true, 0))
}

// In a window of a second nothing is proof, because the quota may be back at any time.
func TestTrialBearsMoreDoubtOnlyWhileItsVerdictKeepsReturning(t *testing.T) {
	g := &trialRig{reset: time.Second}
	lasts := func() int {
		g.now += g.reset // A quota that is full, and spent a moment later, would be proof.
		g.answersUntil(true, 0)
		return g.answersUntil(false, 99)
	}
	assert.Equal(t, 4, lasts())
	assert.Equal(t, 44, lasts())
	for range calmMisfits {
		g.answerNew(99)
	}
	assert.Equal(t, 4, lasts())
}

// Requests go in batches, so only one answer of each batch is known to follow those before it.
func TestTrialTellsOneFallingCountFromTwo(t *testing.T) {
	for _, quotas := range []uint64{1, 2} {
		g := &trialRig{reset: time.Minute}
		left := [2]int64{90, 90}
		for batch := range uint64(16) {
			g.now += time.Millisecond
			// Each caller sends two. The answer that was counted last comes first, and is the lowest of the batch.
			first, second := batch%2, 1-batch%2
			left[first%quotas] -= 2
			left[second%quotas] -= 2
			lowest := left[first%quotas]
			g.answer(first+1, lowest, false)
			for i, caller := range []uint64{first, second, second} {
				g.answer(caller+1, lowest+1+int64(i), false)
			}
		}
		assert.Equal(t, quotas == 1, g.isShared, "%d quotas", quotas)
	}
}
