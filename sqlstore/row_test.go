package sqlstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/store"
)

// The tests on real databases are in tools/sqltest.

const testNow = 1_800_000_000_000_000

// runOn runs one call on a row with that state, as the process holder. It returns the result and the new state.
func runOn(state []byte, kind algo.Kind, verb remote.Verb, cost, holder, now int64) (remote.Result, []byte) {
	spec := &store.Spec{Limit: algo.Limit{Kind: kind, Quota: 10, Burst: 10, Window: int64(time.Minute)}.Derive(), Ban: algo.NewBan(time.Hour)}
	if kind == algo.InFlight {
		spec.Ban = nil
	}
	op := remote.Op{Spec: spec, Binding: id{1}, Limit: &spec.Limit, Cost: cost, Need: cost, Measures: true}
	op.Open, op.Receipt = store.Openness(cost%2), algo.Receipt{Stamp: now * micro, Order: now, At: now * micro}
	b := &remote.Batch{Sequence: 1, Holder: holder, Calls: []*remote.Call{{Verb: verb, Ops: []remote.Op{op}}}}
	t := newTransaction(b, nil)
	t.read([]stored{{idOfOp(&op), state, now + 1}}, now)
	result := t.run(b)[0].Results[0]
	if r := t.rows[idOfOp(&op)]; r.isChanged {
		state = r.encode()
	}
	return result, state
}

func FuzzNoStoredValueBreaksACall(f *testing.F) {
	for kind := algo.TokenBucket; kind <= algo.InFlight; kind++ {
		var state []byte
		for i := range int64(5) {
			_, state = runOn(state, kind, remote.Take, 2+i%2, i, testNow+i*1e6)
			f.Add(state, byte(kind))
		}
	}
	f.Fuzz(func(t *testing.T, state []byte, k byte) {
		kind := algo.Kind((k+5)%6 + 1)
		for _, change := range []struct {
			verb remote.Verb
			cost int64
		}{{remote.Take, 1}, {remote.Take, 10}, {remote.Adjust, -3}, {remote.Adjust, 30}, {remote.Look, 1}} {
			result, after := runOn(state, kind, change.verb, change.cost, 1, testNow+10e6)
			if result.Err != nil {
				require.Equal(t, state, after, "a row that cannot be read is left as it is")
			}
			require.LessOrEqual(t, result.Remaining, int64(10))
		}
		_, state = runOn(state, kind, remote.Reset, 0, 1, testNow+10e6)
		result, _ := runOn(state, kind, remote.Look, 0, 1, testNow+10e6)
		require.EqualValues(t, 10, result.Remaining)
	})
}

func TestWhatADeadProcessHeldRunsOut(t *testing.T) {
	const second = 1_000_000
	_, state := runOn(nil, algo.InFlight, remote.Take, 4, 1, testNow)
	_, state = runOn(state, algo.InFlight, remote.Take, 2, 2, testNow)
	_, state = runOn(state, algo.InFlight, remote.Renew, 0, 2, testNow+20*second)
	for after, left := range map[int64]int64{24: 4, 26: 8, 46: 10} {
		result, _ := runOn(state, algo.InFlight, remote.Look, 0, 3, testNow+after*second)
		assert.Equal(t, left, result.Remaining, after)
	}
}
