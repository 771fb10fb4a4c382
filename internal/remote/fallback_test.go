package remote

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// Most of this package's behaviour is tested through the public API, in sqlstore/simulated_*_test.go.

// An outage can end between a call's failure and its decision. No journal is written back after that.
func TestWhatIsDecidedJustAsAnOutageEndsIsSentAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []Verb
		s, _ := start(t, func(_ context.Context, b *Batch) error {
			for _, call := range b.Calls {
				assert.True(t, call.Ops[0].IsLate)
				sent = append(sent, call.Verb)
			}
			return nil
		})
		limit := algo.Limit{Kind: algo.FixedWindow, Quota: 1, Burst: 1, Window: int64(time.Hour)}
		spec := &store.Spec{Limit: limit.Derive(), ID: "b", Ban: algo.NewBan(time.Hour), Logger: slog.New(slog.DiscardHandler)}
		counter, err := s.Bind(spec)
		require.NoError(t, err)
		for range 2 {
			op := counter.(*Counter).op(Digest{}, &spec.Limit)
			op.Cost, op.Need = 1, 1
			s.decideInOutage(op.call(Take), errDown)
		}
		synctest.Wait()
		assert.Equal(t, []Verb{Adjust, Look}, sent, "the charge and the ban")
	})
}
