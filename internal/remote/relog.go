package remote

// This file lets a refund find a log's prepaid unit.
//
// The unit's receipt has the stamp of its grant. But closing the grant logs the used units again, under a stamp
// that only the store's reply tells.

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// prepaidMark is the mark of a log's prepaid units. No other charge has it, as that takes as many resets in one
// microsecond of the store's clock.
const prepaidMark = algo.MaxMark

// maxRelogs bounds the closed grants that a hot key remembers.
const maxRelogs = 1000

// relog says where the used units of a closed grant are. It is guarded by the hot key's lock.
type relog struct {
	grantStamp int64
	stamp      int64 // 0 until the store has told it
	waiting    int64 // the units whose refund waits for that
}

// relogUsed logs the used units of g again, and keeps a note of where they go.
func (k *hotKey) relogUsed(g *grant) {
	for len(k.relogs) > 0 && (len(k.relogs) >= maxRelogs || k.relogs[0].grantStamp <= g.receipt.Stamp-g.op.Limit.Window) {
		k.relogs = k.relogs[1:]
	}
	note, call := &relog{grantStamp: g.receipt.Stamp}, g.op.adjustment(g.receipt, g.used, algo.OpenUnits{})
	k.relogs = append(k.relogs, note)
	call.then = func(reply *Reply) {
		if reply == nil || reply.Results[0].Err != nil {
			return
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		note.stamp = reply.Results[0].LogStamp
		if note.waiting > 0 {
			g.op.counter.store.postLocking(g.op.adjustment(algo.Receipt{Stamp: note.stamp}, -note.waiting, algo.OpenUnits{}))
		}
	}
	g.op.counter.store.postLocking(call)
}

// followRelog returns the stamp from which to refund units of the grant with that stamp. It returns 0 if it
// has seen to the refund itself, or does not know the grant. It may be called on nil.
func (k *hotKey) followRelog(grantStamp, units int64) (stamp int64) {
	if k == nil {
		return 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if i := slices.IndexFunc(k.grants, func(g *grant) bool { return g.receipt.Stamp == grantStamp }); i >= 0 {
		k.returnTo(k.grants[i], units)
		return 0
	}
	i := slices.IndexFunc(k.relogs, func(note *relog) bool { return note.grantStamp == grantStamp })
	if i < 0 {
		return 0
	}
	note := k.relogs[i]
	if note.stamp == 0 {
		note.waiting = min(note.waiting+units, algo.MaxDebt)
	}
	return note.stamp
}
