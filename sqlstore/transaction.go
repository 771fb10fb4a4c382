package sqlstore

import (
	"encoding/binary"

	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file holds the rows of one transaction, and makes sure that a batch runs at most once.
//
// Each sender has a row with the number of its last batch that changed anything. The replies are worked
// out in this process, so the row need not hold them.

// transaction is the rows that one batch has locked.
type transaction struct {
	ids    []id // The first is the sender's.
	rows   map[id]*row
	sender []byte // the state of the sender's row
	// senderChanged is set if the sender's row has to be written.
	senderChanged bool

	holder int64 // this process's number in leases
	now    int64 // in Unix microseconds
	// order numbers the ops, starting from now. An op takes longer than a microsecond, so a later
	// transaction starts from a higher order.
	order int64
	added int // how many rows are new
}

// newTransaction returns a transaction on the rows of b, and on those that the sweep found expired.
func newTransaction(b *remote.Batch, expired []id) *transaction {
	t := &transaction{ids: []id{idOf("sender " + b.Sender)}, rows: make(map[id]*row, len(b.Calls)+len(expired)), holder: b.Holder}
	add := func(key id) {
		if t.rows[key] == nil && key != t.ids[0] {
			t.ids, t.rows[key] = append(t.ids, key), new(row)
		}
	}
	for _, call := range b.Calls {
		for i := range call.Ops {
			add(idOfOp(&call.Ops[i]))
		}
	}
	for _, key := range expired {
		add(key)
	}
	return t
}

// read records the rows that exist. One that has expired counts as empty, and will be removed.
func (t *transaction) read(rows []stored, now int64) {
	t.now, t.order = now, now
	for _, found := range rows {
		switch r := t.rows[found.id]; {
		case r == nil:
			t.sender = found.state
		case found.expires <= now:
			r.exists, r.isChanged = true, true
		default:
			r.exists, r.encoded, r.expires = true, found.state, found.expires
		}
	}
}

// run returns the replies to b, and runs it unless it has been run or given up on.
func (t *transaction) run(b *remote.Batch) []remote.Reply {
	last, hasRun := t.lastBatch()
	if last == b.Sequence && hasRun {
		return b.Draft()
	}
	replies := make([]remote.Reply, len(b.Calls))
	if last >= b.Sequence || b.OnlyIfRun {
		for i := range replies {
			replies[i].Status = remote.NotRun
		}
		t.noteBatch(max(last, b.Sequence), false) // A late copy must never run.
		return replies
	}
	hasChanged := b.IsTrial
	for i, call := range b.Calls {
		replies[i] = remote.Reply{Status: remote.Done, Results: t.runCall(call)}
	}
	for _, r := range t.rows {
		hasChanged = hasChanged || r.isChanged
	}
	if hasChanged {
		t.noteBatch(b.Sequence, true)
		b.SetDraft(replies)
	}
	return replies
}

// lastBatch decodes the sender's row: the version, a mark for whether its last batch ran, and that batch's number.
func (t *transaction) lastBatch() (sequence int64, hasRun bool) {
	if len(t.sender) < 3 {
		return 0, false
	}
	sequence, _ = binary.Varint(t.sender[2:])
	return sequence, t.sender[1] == senderHasRun
}

const senderHasRun, senderHasNotRun = 0x80, 0x81

// noteBatch records a batch in the sender's row, unless that has the same or a later one.
func (t *transaction) noteBatch(sequence int64, hasRun bool) {
	if last, _ := t.lastBatch(); last >= sequence {
		return
	}
	mark := byte(senderHasNotRun)
	if hasRun {
		mark = senderHasRun
	}
	t.sender, t.senderChanged = binary.AppendVarint([]byte{schemaVersion, mark}, sequence), true
}

// changes returns what has to be written.
func (t *transaction) changes() (saved []stored, removed []id) {
	saved = make([]stored, 0, len(t.ids))
	if t.senderChanged {
		saved = append(saved, stored{t.ids[0], t.sender, t.now + remote.ReplyKept.Microseconds()})
	}
	for _, key := range t.ids[1:] {
		switch r := t.rows[key]; {
		case !r.isChanged:
		case r.expires > t.now:
			saved = append(saved, stored{key, r.encode(), r.expires})
			if !r.exists {
				t.added++
			}
		case r.exists:
			removed = append(removed, key)
		}
	}
	return saved, removed
}
