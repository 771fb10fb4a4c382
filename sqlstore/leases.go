package sqlstore

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file keeps a key's units in flight, as a lease for each process that has some.

type lease struct {
	holder, units int64
	// birth is the order of its first charge. Earlier charges ended with a reset or an earlier lease, so
	// their release is ignored.
	birth int64
	ends  int64 // in Unix microseconds, unless it is renewed
}

// sumLeases drops the leases that have run out, and sets the usage to the sum of the rest.
func (r *row) sumLeases(now int64) {
	r.leases = slices.DeleteFunc(r.leases, func(l lease) bool { return l.ends <= now })
	r.state.Used = 0
	for _, l := range r.leases {
		r.state.Used += l.units
	}
}

// editLease lets edit change this process's lease, and renews it.
func (t *transaction) editLease(r *row, edit func(own *lease)) {
	own := lease{holder: t.holder, birth: t.order}
	if i := slices.IndexFunc(r.leases, func(l lease) bool { return l.holder == t.holder }); i >= 0 {
		own = r.leases[i]
		r.leases = slices.Delete(r.leases, i, i+1)
	}
	edit(&own)
	if own.units > 0 {
		own.ends = t.now + remote.Lease.Microseconds()
		r.leases = append(r.leases, own)
	}
	r.sumLeases(t.now)
}

// changeLease does an Adjust or a Renew.
func (t *transaction) changeLease(r *row, verb remote.Verb, op *remote.Op) {
	room := max(op.Limit.MaxUsed-r.state.Used, 0)
	t.editLease(r, func(own *lease) {
		switch {
		case verb == remote.Renew && op.IsLate:
			own.units, own.birth = op.Cost, 0
		case verb == remote.Renew:
		case op.Cost > 0 && op.IsLate:
			own.units, own.birth = own.units+min(op.Cost, room), 0
		case op.Cost > 0:
			own.units += min(op.Cost, room)
		case op.Receipt.Stamp/micro >= own.birth:
			own.units += op.Cost
		}
	})
}
