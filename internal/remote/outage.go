package remote

import (
	"errors"
	"slices"
	"time"
)

// This file starts and ends a lane's outage.

// probeEvery is how often a server that is down is tried again. No caller waits for that.
const probeEvery = 250 * time.Millisecond

// fail starts or prolongs an outage, because f has got no answer. All other calls end with it.
func (l *lane) fail(f *flight, cause error) {
	s := l.store
	s.mu.Lock()
	if f.hasEnded {
		s.mu.Unlock()
		return
	}
	l.epoch, l.busy, l.catchingUp = l.epoch+1, 0, 0
	l.trialShard = f.shard()
	log := s.setOutage(l, s.outageError(cause))
	var unanswered []*Call
	for _, sent := range l.flying {
		if !sent.IsTrial && !sent.OnlyIfRun {
			l.lost = append(l.lost, &flight{
				Batch:  Batch{Sender: sent.Sender, Sequence: sent.Sequence, Calls: sent.Calls, original: &sent.Batch},
				lostAt: time.Now(),
			})
			unanswered = append(unanswered, sent.Calls...)
		}
		sent.giveUp(l.outage)
	}
	for _, unsent := range l.waiting {
		l.soon = append(l.soon, unsent.Calls...)
		unsent.giveUp(l.outage)
	}
	for _, call := range l.soon {
		l.journal.keepChange(s, call)
	}
	unanswered = append(unanswered, l.soon...)
	l.flying, l.waiting, l.soon = nil, nil, nil
	if !errors.Is(cause, ErrClosed) {
		time.AfterFunc(probeEvery, l.probe)
	}
	s.mu.Unlock()

	for _, call := range unanswered {
		if call.then != nil {
			call.then(nil)
		}
	}
	log()
}

func (f *flight) giveUp(err error) {
	f.hasEnded, f.err = true, err
	if f.cancel != nil {
		f.cancel()
	}
	if f.done != nil {
		close(f.done)
	}
}

// keep handles a call that is made during an outage. A change goes into the journal, and a grant is refused.
func (l *lane) keep(call *Call) {
	l.journal.keepChange(l.store, call)
	if call.then != nil && call.Verb == Take {
		go call.then(nil) // It may take locks that come before the store's.
	}
}

func (l *lane) probe() {
	l.store.mu.Lock()
	from, epoch := l.newSender(), l.epoch
	l.store.mu.Unlock()
	l.work(from, epoch, nil, 0)
}

// nextProbe returns a flight that asks what has become of a lost one. When all those are known, it
// returns a trial: a full or read-only server can still answer questions.
func (l *lane) nextProbe() *flight {
	if len(l.lost) == 0 {
		return &flight{Batch: Batch{IsTrial: true, TrialShard: l.trialShard}}
	}
	lost := l.lost[0]
	return &flight{
		Batch:  Batch{Sender: lost.Sender, Sequence: lost.Sequence, Calls: lost.Calls, OnlyIfRun: true, original: lost.original},
		lostAt: lost.lostAt,
	}
}

// recover ends the outage. The write-backs are queued ahead of every new call.
func (l *lane) recover() {
	s := l.store
	log := s.setOutage(l, nil)
	go log()
	writeBacks := measureWatched(s.withReopenings(l, l.journal.drain(s)))
	markIncomplete(writeBacks)
	for _, call := range slices.Concat(writeBacks, s.syncLeases(l)) {
		if call.then == nil {
			call.then = func(*Reply) {}
		}
		l.markWriteBack(l.append(call))
	}
}

// requeueTurnedAway queues the write-backs of f that have not run ahead of every other call, in their old order.
// A total in flight is right only in that place: it includes the takes and releases before it, and none of the later
// ones. They join the next flight, so that one that the store keeps turning away holds no caller up.
func (l *lane) requeueTurnedAway(f *flight) {
	var calls []*Call
	for i, call := range f.Calls {
		if reply := &f.Replies[i]; reply.Status == NotRun && call.then != nil && (call.mustArrive() || call.Ops[0].IsLate) {
			calls = append(calls, l.store.again(call, reply))
		}
	}
	if len(calls) == 0 {
		return
	}
	if len(l.waiting) == 0 {
		l.waiting = append(l.waiting, new(flight))
	}
	first := l.waiting[0]
	first.Calls, first.ops = append(calls, first.Calls...), first.ops+len(calls)
	l.markWriteBack(first)
}

func (l *lane) markWriteBack(f *flight) {
	if !f.isWriteBack {
		f.isWriteBack = true
		l.catchingUp++
	}
}
