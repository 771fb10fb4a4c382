// Package remote is what all stores outside the process share. It batches calls, tells a slow process
// from a silent store, goes on from the last known state during an outage, writes back afterwards,
// and answers for hot keys without a round trip. A [Driver] does the round trips.
//
// A call is one atomic step. A lane queues the calls for one server, and groups them into batches. A flight
// is a batch with its waiting callers, and a sender is a goroutine that sends flights one after another.
//
// A hot key's lock is always taken before the store's lock.
package remote

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file is the contract with a driver.

// Driver is one kind of store.
type Driver interface {
	// Bind returns what the driver wants to keep about a limit. The window is a whole number of ticks.
	Bind(spec *store.Spec) (any, error)
	// Tick is the smallest step of time that the store tells apart.
	Tick() time.Duration
	// IsSharded reports whether there is more than one shard. It can turn true, but not back.
	IsSharded() bool
	// Shard returns the shard of a key. Keys in one shard can be charged in one atomic step.
	Shard(key *Digest) int
	// Node names the server of a shard. Each has its own batches and its own outages.
	Node(shard int) string
	// CanBeBrief reports whether Send can keep to [Batch.Brief].
	CanBeBrief() bool
	// Turnover is 0 unless calls to the shard may be waiting behind other work, such as for a connection.
	// Then it changes whenever the store shows that it is alive, and each change restarts the timeout.
	Turnover(shard int) int64
	// Send runs the batch, and fills in the reply to each call that the store answers. It tries for as
	// long as the store may only be slow, until ctx ends. The error is for the unanswered calls.
	// It must not change the calls.
	Send(ctx context.Context, b *Batch) error
}

// Verb is what a call does.
type Verb uint8

// The verbs.
const (
	Look Verb = iota
	Take
	Adjust
	// Renew extends the lease on this process's units in flight. On other limits, it keeps the charge
	// with the op's receipt open.
	Renew
	// The verbs from here on have no result.
	Reset
	LiftBan
)

// Call is one atomic step on keys of one shard. Only Look and Take can have several ops.
type Call struct {
	Verb  Verb
	Shard int
	Ops   []Op
	// CalendarAt is the store's time, if a first attempt has shown that it is in a far-off calendar period.
	CalendarAt int64

	// then is set for a call that no one waits for. It gets the reply, or nil if there will be none.
	then func(*Reply)
	// isAbandoned is set if the caller has left, so that what the call charges must be given back.
	// It is guarded by the store's lock.
	isAbandoned bool
	index       int // in its batch, once that is sent
	oneOp       [1]Op
}

// Op is one limit and key in a call.
type Op struct {
	Spec    *store.Spec
	Binding any // from Driver.Bind
	Limit   *algo.Limit
	Digest  Digest
	// Now is the time by the limit's own clock. It is set only if the limit has a clock or a calendar.
	Now int64

	// These are for Look and Take, as in a store.Op. For Adjust, Cost is the change.
	Cost, Need, Holds int64
	Headroom          int
	Optional          bool
	IsLenient         bool
	Open              store.Openness
	// Measures asks for a Reading, also of an Adjust.
	Measures bool

	// These are for Adjust.
	Receipt algo.Receipt
	// Closes is the open units that become final. If Open is set, they become open instead: the op then
	// tells of a charge that was made during an outage, and that is still open.
	Closes algo.OpenUnits
	// IsLate marks a write-back after an outage. Cost is then, for Adjust, the units that were admitted at
	// Receipt.At; for Renew, all the units that this process has in flight; and for Look, the microseconds
	// that are left of a ban.
	IsLate bool

	counter *Counter
	// writeBack is set if the reply tells where the store has put its charge with this index.
	writeBack *writeBack
	lateIndex int
	// isIncomplete is set if a later call of the same write-back charges the key. The state in the reply
	// then lacks units that this process has admitted.
	isIncomplete bool
}

// Asked returns what op asks, for a Look or a Take.
func (op *Op) Asked() store.Op {
	return store.Op{
		Limit: op.Limit, Cost: op.Cost, Need: op.Need, Holds: op.Holds, Headroom: op.Headroom,
		Optional: op.Optional, IsLenient: op.IsLenient, Open: op.Open, Measures: op.Measures,
	}
}

// ReplyKept is how long a store remembers that it has run a batch. If that changed no charge,
// it may forget sooner, once all that the batch wrote has expired.
const ReplyKept = time.Hour

// OpenFor is how long a store keeps a charge open without hearing of it, in case its process has died.
const OpenFor = 10 * time.Minute

// OwnClockKept is how long a store keeps a state at least if its limit has a clock of its own. The store
// cannot tell when usage ends by that clock.
const OwnClockKept = time.Hour

// Batch is calls that share a round trip.
type Batch struct {
	// A store runs each of a sender's sequence numbers at most once. Asked again, it repeats its reply.
	Sender   string
	Sequence int64
	Holder   int64 // identifies this process's units in flight
	Calls    []*Call
	Replies  []Reply // one for each call

	// IsTrial asks the store to show that it can write to this shard. Such a batch has no calls.
	IsTrial    bool
	TrialShard int
	// OnlyIfRun asks for the replies of an earlier sending. If the batch has not run, it never will.
	OnlyIfRun bool
	// Brief, if it is not 0, is how long Send may take at most.
	Brief time.Duration

	// StoreTime is set by Send to the store's clock, in Unix nanoseconds.
	StoreTime int64
	progress  atomic.Int32
	waits     atomic.Int64
	trouble   atomic.Pointer[error]
	draft     atomic.Pointer[[]Reply]
	original  *Batch // the one that a batch with OnlyIfRun asks about
}

// SetDraft keeps the replies that a driver has worked out itself, before it commits them. Its store
// then need only remember that the batch has run.
func (b *Batch) SetDraft(replies []Reply) { b.draft.Store(&replies) }

// Draft returns the last draft of this batch in any of its sendings, or nil.
func (b *Batch) Draft() []Reply {
	if draft := cmp.Or(b.original, b).draft.Load(); draft != nil {
		return *draft
	}
	return nil
}

// NoteProgress says that the store has answered a step on the way, such as a handshake.
func (b *Batch) NoteProgress() { b.progress.Add(1) }

// NoteWaiting says that the store has answered, and that the batch is held up by others that use it.
// Like a change of [Driver.Turnover], that restarts the timeout.
func (b *Batch) NoteWaiting() { b.waits.Add(1) }

// NoteTrouble keeps the error of an attempt that will be made again, in case the timeout ends first.
func (b *Batch) NoteTrouble(err error) { b.trouble.Store(&err) }

// shard returns one of the batch's shards. They are all on one server.
func (b *Batch) shard() int {
	if len(b.Calls) == 0 {
		return b.TrialShard
	}
	return b.Calls[0].Shard
}

// NoteContact says that a connection has been accepted. It counts only as the first step, because
// a proxy accepts any number of them for a store that is gone.
func (b *Batch) NoteContact() { b.progress.CompareAndSwap(0, 1) }

// Status says what has become of a call.
type Status uint8

// The statuses.
const (
	// Unanswered calls may or may not have run.
	Unanswered Status = iota
	Done
	// NotRun calls have changed nothing, and can be sent again. Their shard may have changed.
	NotRun
)

// Reply is the store's answer to a call.
type Reply struct {
	Status     Status
	CalendarAt int64    // for the next attempt of a call that has not run
	Results    []Result // one for each op
}

// Result is the store's answer to an op.
type Result struct {
	// Answer has its At by the store's clock, or the limit's own. For Adjust only Err and Reading are set.
	store.Answer
	// State is the key's after the op, and Ban is its ban's. A log has only its units and one stamp.
	State, Ban algo.State
	LogStamp   int64
}

// ErrClosed is wrapped by the error of a Send that can never succeed again.
var ErrClosed = errors.New("the client is closed")

// Mistake is an error in the set-up, which retrying cannot fix.
type Mistake struct {
	Cause error
	Fix   string
}

func (m *Mistake) Error() string { return m.Cause.Error() + ": " + m.Fix }
func (m *Mistake) Unwrap() error { return m.Cause }
