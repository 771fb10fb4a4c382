package remote

import (
	"context"
	"crypto/rand"
	"runtime"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// This file carries calls to one server. Calls that arrive while its senders are busy travel together.

const (
	// Fewer calls than worthOwnSender wait for the batch ahead: a batch's start costs the server as
	// much as a dozen decisions.
	worthOwnSender = 24
	// maxBatchOps bounds how long one batch keeps the server to itself.
	maxBatchOps = 128
	// soonWithin is how long a deferred call may wait to share a batch with another call.
	soonWithin = 20 * time.Millisecond
	// A caller sends its own call if the server usually answers within nearby. That saves two
	// goroutine switches, but the caller cannot be interrupted, so it tries for at most briefly.
	nearby, briefly = 2 * time.Millisecond, 50 * time.Millisecond
)

// lane is the calls for one server. Its fields are guarded by the store's lock.
type lane struct {
	store *Store

	waiting, flying []*flight
	soon            []*Call // deferred calls, which are sent ahead of the next call
	soonTimer       *time.Timer
	followingUp     int           // ended flights whose followUp has not finished
	busy            int           // running senders of this epoch
	idle            []*sender     // senders that can be used again
	epoch           int           // counts failures; senders of earlier epochs may be stuck, and are not waited for
	roundTrip       time.Duration // a moving average
	storeTime       int64         // of the batch that was answered last

	outage     error // nil while it is up
	trialShard int
	lost       []*flight // sent without a reply
	journal    journal
	// catchingUp counts the flights of write-backs. No other flight may overtake them.
	catchingUp int
}

// sender numbers its batches, so that the store knows one that is sent again.
type sender struct {
	id       string
	sequence int64
}

// flight is a batch on its way.
type flight struct {
	Batch
	ops         int
	isWriteBack bool
	lostAt      time.Time     // when its first sending was given up on
	done        chan struct{} // It is nil unless someone waits for it.

	// These are set when it ends. If err is set, the replies are not to be read.
	hasEnded bool
	err      error
	// cancel ends its Send, and is set while that runs.
	cancel context.CancelFunc
}

// do sends call and waits for its reply. The error is that of ctx, or of an outage.
func (s *Store) do(ctx context.Context, call *Call) (*Reply, error) {
	s.mu.Lock()
	l := s.laneOf(call.Shard)
	if err := l.outage; err != nil {
		l.keep(call)
		s.mu.Unlock()
		return nil, err
	}
	isAlone := l.busy == 0 && len(l.soon) == 0 && l.roundTrip > 0 && l.roundTrip < nearby && s.driver.CanBeBrief()
	if deadline, ok := ctx.Deadline(); ok && isAlone {
		isAlone = time.Until(deadline) > briefly
	}
	l.addSoon()
	f := l.append(call)
	if isAlone {
		isAnswered := l.sendHere(f)
		if isAnswered {
			return &f.Replies[call.index], nil
		}
	} else {
		l.startSenders(f)
	}
	if f.done == nil {
		f.done = make(chan struct{})
	}
	done, hasEnded := f.done, f.hasEnded
	s.mu.Unlock()

	if !hasEnded {
		select {
		case <-done:
		case <-ctx.Done():
			isAbandoned := l.abandon(f, call)
			if isAbandoned {
				return nil, ctx.Err()
			}
			<-done
		}
	}
	if f.err != nil {
		return nil, f.err
	}
	return &f.Replies[call.index], nil
}

// abandon withdraws a call whose context has ended. It reports false if the caller must take the reply
// after all: the flight has ended meanwhile, or the call may cross a threshold that an observer watches.
func (l *lane) abandon(f *flight, call *Call) bool {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	mayCross := func(op Op) bool {
		return op.Measures && op.Limit.Calendar != nil && op.Open == store.Final && op.Cost > 0
	}
	isSent := f.Replies != nil
	if f.hasEnded || isSent && slices.ContainsFunc(call.Ops, mayCross) {
		return false
	}
	call.isAbandoned = true
	if !isSent {
		f.Calls, f.ops = slices.DeleteFunc(f.Calls, func(other *Call) bool { return other == call }), f.ops-len(call.Ops)
		if len(f.Calls) == 0 {
			l.waiting = slices.DeleteFunc(l.waiting, func(other *flight) bool { return other == f })
		}
	}
	return true
}

// sendHere sends the lane's only flight from the caller's goroutine. The caller holds the lock. If the
// flight is answered, sendHere returns with the lock released. Otherwise it returns with the lock held,
// and a sender takes over, unless the flight has been given up on.
func (l *lane) sendHere(f *flight) (isAnswered bool) {
	s, from, epoch := l.store, l.newSender(), l.epoch
	l.next(from, epoch)
	s.mu.Unlock()

	start := time.Now()
	f.Brief = min(briefly, s.Timeout/5)
	err := s.driver.Send(context.Background(), &f.Batch)
	f.Brief = 0
	if err == nil {
		isAnswered = l.end(f, time.Since(start), from)
	}
	if isAnswered {
		return true
	}
	s.mu.Lock()
	f.NoteContact() // It had a connection, so opening another is no progress.
	go l.work(from, epoch, f, min(time.Since(start), briefly))
	return false
}

// post sends a call that no one waits for. The caller holds the lock.
func (s *Store) post(call *Call, isUrgent bool) {
	l := s.laneOf(call.Shard)
	if call.then == nil {
		call.then = func(*Reply) {}
	}
	if l.outage != nil {
		l.keep(call)
		return
	}
	l.soon = append(l.soon, call)
	switch {
	case isUrgent:
		l.addSoon()
	case l.soonTimer == nil:
		l.soonTimer = time.AfterFunc(soonWithin, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			l.addSoon()
		})
	case len(l.soon) == 1:
		l.soonTimer.Reset(soonWithin)
	}
}

// addSoon queues the deferred calls for sending.
func (l *lane) addSoon() {
	for _, call := range l.soon {
		l.startSenders(l.append(call))
	}
	l.soon = nil
}

// append puts call in the newest flight, and returns that.
func (l *lane) append(call *Call) *flight {
	if n := len(l.waiting); n == 0 || l.waiting[n-1].ops >= maxBatchOps {
		l.waiting = append(l.waiting, new(flight))
	}
	f := l.waiting[len(l.waiting)-1]
	f.Calls, f.ops = append(f.Calls, call), f.ops+len(call.Ops)
	return f
}

// startSenders starts a sender if one is needed, now that f has grown.
func (l *lane) startSenders(f *flight) {
	if l.busy == 0 || l.busy < l.store.Senders && len(f.Calls) == worthOwnSender && l.catchingUp == 0 {
		go l.work(l.newSender(), l.epoch, nil, 0)
	}
}

func (l *lane) newSender() *sender {
	l.busy++
	if n := len(l.idle); n > 0 {
		s := l.idle[n-1]
		l.idle = l.idle[:n-1]
		return s
	}
	return &sender{id: newSenderID()}
}

func newSenderID() string { return rand.Text()[:16] }

// work sends flights until none is left or one fails. If f is not nil it is sent first, and silence
// is the part of its timeout that has already passed.
func (l *lane) work(from *sender, epoch int, f *flight, silence time.Duration) {
	s := l.store
	for ; ; f, silence = nil, 0 {
		ctx, cancel := context.WithCancel(context.Background())
		s.mu.Lock()
		if f == nil {
			f = l.next(from, epoch)
		}
		if f == nil || f.hasEnded {
			s.mu.Unlock()
			cancel()
			return
		}
		f.cancel = cancel
		s.mu.Unlock()

		start, watch := time.Now(), l.watch(f, silence)
		err := s.driver.Send(ctx, &f.Batch)
		watch.stop()
		cancel()
		if err != nil {
			l.fail(f, err)
			return
		}
		isAnswered := l.end(f, time.Since(start), nil)
		if !isAnswered {
			return
		}
		if len(f.Calls) > 1 {
			runtime.Gosched() // The callers just answered may be back at once, and a fuller batch is cheaper.
		}
	}
}

// next returns the flight that the sender is to send, or nil when it is to stop.
func (l *lane) next(from *sender, epoch int) (f *flight) {
	switch {
	case epoch != l.epoch:
		return nil
	case l.outage != nil:
		f = l.nextProbe()
	case len(l.waiting) == 0:
		l.busy, l.idle = l.busy-1, append(l.idle, from)
		return nil
	default:
		f = l.waiting[0]
		l.waiting = slices.Delete(l.waiting, 0, 1)
		for i, call := range f.Calls {
			call.index = i
		}
	}
	if !f.OnlyIfRun {
		from.sequence++
		f.Sender, f.Sequence = from.id, from.sequence
	}
	f.Holder, f.Replies = l.store.holder, make([]Reply, len(f.Calls))
	l.flying = append(l.flying, f)
	return f
}

// end hands out the replies to f. It reports false if f has been given up on. If last is not nil, that
// sender sends no more.
func (l *lane) end(f *flight, took time.Duration, last *sender) bool {
	s := l.store
	s.mu.Lock()
	if f.hasEnded {
		s.mu.Unlock()
		return false
	}
	f.hasEnded, l.roundTrip = true, (3*l.roundTrip+took)/4
	l.flying = slices.DeleteFunc(l.flying, func(other *flight) bool { return other == f })
	if f.isWriteBack {
		l.catchingUp--
		l.requeueTurnedAway(f)
	}
	needsFollowUp, done := l.account(f), f.done
	if needsFollowUp {
		l.followingUp++
	}
	s.writeBacks.prune()
	s.unreported.prune()
	if f.IsTrial {
		l.recover()
	}
	l.remember(&f.Batch)
	if last != nil && len(l.waiting) > 0 {
		go l.work(last, l.epoch, nil, 0)
	} else if last != nil {
		l.busy, l.idle = l.busy-1, append(l.idle, last)
	}
	s.mu.Unlock()

	if done != nil {
		close(done)
	}
	if needsFollowUp {
		l.followUp(f)
	}
	return true
}

// account adds the units in flight that f has charged to the leases, notes where its write-backs have gone,
// and passes missed readings on. It reports whether any of the calls has no caller waiting for it.
func (l *lane) account(f *flight) (needsFollowUp bool) {
	s := l.store
	for i, call := range f.Calls {
		hasCaller := call.then == nil && !call.isAbandoned && !f.OnlyIfRun
		needsFollowUp = needsFollowUp || !hasCaller
		for j := range f.Replies[i].Results {
			switch op, result := &call.Ops[j], &f.Replies[i].Results[j]; {
			case op.writeBack != nil:
				s.place(op, result)
			case !hasCaller:
				s.noteMissed(op, result)
			case result.Held && result.Charged:
				s.hold(op, op.Cost)
			default:
				s.addMissed(op, result)
				if op.Open != store.Final && result.Charged && op.Cost > 0 {
					s.noteOpen(l, op, result.FullReceipt().Unpacked(), true)
				}
			}
		}
	}
	return needsFollowUp
}

// followUp handles the replies that no caller waits for. It runs their callbacks, resends the changes
// that did not run, and undoes the takes that did. If f has asked about a lost flight, that is then settled.
func (l *lane) followUp(f *flight) {
	s := l.store
	for i, call := range f.Calls {
		if reply := &f.Replies[i]; call.then != nil && !f.OnlyIfRun && (reply.Status == Done || !call.mustArrive()) {
			call.then(reply)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l.followingUp--
	for i, call := range f.Calls {
		reply, isOrphan := &f.Replies[i], call.isAbandoned || f.OnlyIfRun
		switch {
		case f.OnlyIfRun && call.Ops[0].Cost < 0 && time.Since(f.lostAt) > ReplyKept/2:
			// The store may have forgotten that it has run, and a second refund would grant quota.
		case reply.Status == NotRun && call.mustArrive() && (isOrphan || call.then != nil) && !f.isWriteBack:
			s.post(s.again(call, reply), true)
		case reply.Status == Done && call.Verb == Take && isOrphan:
			s.undo(call, reply)
		}
	}
	l.lost = slices.DeleteFunc(l.lost, func(lost *flight) bool { return lost.original == f.original })
}

// hasPending reports whether the store has yet to get something that no caller waits for.
func (l *lane) hasPending() bool {
	isUnawaited := func(call *Call) bool { return call.then != nil || call.isAbandoned }
	return l.followingUp > 0 || len(l.lost) > 0 || !l.journal.isEmpty() || l.outage != nil && l.store.hasReleases(l) ||
		slices.ContainsFunc(slices.Concat(l.flying, l.waiting), func(f *flight) bool { return slices.ContainsFunc(f.Calls, isUnawaited) })
}

// again returns a copy of a call that has not run, or nil if its keys no longer commit together.
func (s *Store) again(call *Call, reply *Reply) *Call {
	next := &Call{Verb: call.Verb, Shard: s.driver.Shard(&call.Ops[0].Digest), CalendarAt: reply.CalendarAt, then: call.then}
	next.Ops = slices.Clone(call.Ops)
	for i := range next.Ops {
		op := &next.Ops[i]
		op.readClock()
		if s.driver.Shard(&op.Digest) != next.Shard {
			return nil
		}
	}
	return next
}

// undo refunds a take whose caller never got the reply.
func (s *Store) undo(call *Call, reply *Reply) {
	for i := len(reply.Results) - 1; i >= 0; i-- {
		if op, result := &call.Ops[i], &reply.Results[i]; result.Charged && op.Cost > 0 {
			s.post(op.adjustment(unpack(result.FullReceipt()).Receipt, -op.Cost, op.Open.Units(op.Cost)), true)
		}
	}
}
