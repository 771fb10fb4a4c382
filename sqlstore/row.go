package sqlstore

import (
	"encoding/binary"
	"errors"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file encodes all that is kept of one key of one limit. docs/sql.md describes the format.

// row is the state of one key of one limit, during a transaction.
type row struct {
	kind       algo.Kind // 0 until the row has been decoded
	state, ban algo.State
	book       algo.Ledger
	leases     []lease

	encoded           []byte // as it was read
	fault             error  // why encoded cannot be read
	expires           int64
	exists, isChanged bool
}

var (
	errDamaged = errors.New("sqlstore: the limit's row holds a damaged or foreign value; Reset clears it")
	errNewer   = errors.New("sqlstore: the limit's row holds a newer format than this release reads")
)

// anyBan is the longest ban, against which a stored one is checked.
var anyBan = algo.NewBan(algo.MaxWindow)

// codec walks over the numbers of a row, to read them from text or to append them to it. So the order of
// the fields is written once.
type codec struct {
	text              []byte
	isReading, failed bool
}

func (c *codec) numbers(fields ...*int64) {
	for _, field := range fields {
		if !c.isReading {
			c.text = binary.AppendVarint(c.text, *field)
			continue
		}
		n, width := binary.Varint(c.text)
		*field, c.text, c.failed = n, c.text[max(width, 0):], c.failed || width <= 0
	}
}

// list walks over the length of items, and then over each.
func list[T any](c *codec, items *[]T, walk func(*T)) {
	n := int64(len(*items))
	c.numbers(&n)
	if c.isReading && (n < 0 || n > int64(len(c.text))) {
		c.failed = true
	} else if c.isReading && n > 0 {
		*items = make([]T, n)
	}
	for i := range *items {
		walk(&(*items)[i])
	}
}

// walk goes over all but the entries of a log, which follow.
func (r *row) walk(c *codec) {
	for _, s := range [...]*algo.State{&r.state, &r.ban} {
		c.numbers(&s.At, &s.Used, &s.Part, &s.Rate)
	}
	h := &r.book.History
	c.numbers(&h.Era, &h.ResetEra, &h.Until)
	list(c, &r.book.Open, func(o *algo.OpenCharges) {
		c.numbers(&o.FirstOrder, &o.Newest.Order, &o.Newest.Stamp, &o.Newest.At, &o.Newest.Era, &o.All, &o.Refundable, &o.FinalAt)
	})
	list(c, &h.Bases, func(b *algo.Base) { c.numbers(&b.Stamp, &b.Era) })
	if h.Remembers() {
		list(c, &h.Runs, func(r *algo.Run) { c.numbers(&r.Era, &r.Stamp, &r.Sooner, &r.Start) })
		list(c, &h.Changes, func(r *algo.RateChange) { c.numbers(&r.Era, &r.At, &r.Rate) })
		c.numbers(&h.Rate, &h.TopRate)
	}
	list(c, &r.leases, func(l *lease) { c.numbers(&l.holder, &l.units, &l.birth, &l.ends) })
}

func (r *row) encode() []byte {
	c := codec{text: append(make([]byte, 0, max(len(r.encoded)+16, 48)), schemaVersion, byte(r.kind))}
	r.walk(&c)
	if r.state.Log != nil {
		previous := int64(0)
		for stamp, units := range r.state.Log.Entries {
			c.text = binary.AppendVarint(binary.AppendVarint(c.text, stamp/micro-previous), units)
			previous = stamp / micro
		}
	}
	return c.text
}

// decode parses the stored value as a state of l, unless that has been done. If it cannot, it sets the fault.
func (r *row) decode(l *algo.Limit) {
	if r.kind != 0 {
		return
	}
	r.clear(l.Kind)
	switch text := r.encoded; {
	case text == nil:
	case len(text) >= 2 && text[0] > schemaVersion && text[0] < 9:
		r.fault = errNewer
	case len(text) < 2 || text[0] != schemaVersion || text[1] != byte(l.Kind) || !r.parse(text[2:], l):
		r.fault = errDamaged
	}
}

// clear forgets the usage, and keeps the rest.
func (r *row) clear(kind algo.Kind) {
	r.kind, r.state, r.leases = kind, algo.State{}, nil
	if kind == algo.SlidingLog {
		r.state.Log = new(algo.Log)
	}
}

// parse reads text, and reports whether it holds a state on which the arithmetic of l is safe.
func (r *row) parse(text []byte, l *algo.Limit) bool {
	c := codec{text: text, isReading: true}
	r.walk(&c)
	for stamp, total, isFirst := int64(0), int64(0), true; len(c.text) > 0 && !c.failed && r.state.Log != nil; isFirst = false {
		var later, units int64
		c.numbers(&later, &units)
		stamp, total = stamp+later, total+units
		if later <= 0 && !isFirst || !isTime(stamp) || units <= 0 || units > algo.MaxDebt || total > 2*algo.MaxDebt {
			return false
		}
		r.state.Log.Append(stamp*micro, units)
	}
	isSound := !c.failed && len(c.text) == 0 && l.CanRead(&r.state) && anyBan.CanRead(&r.ban)
	isSound = isSound && r.book.CanRead()
	for _, open := range r.book.Open {
		isSound = isSound && open.All <= algo.MaxDebt && open.All > 0 && open.Refundable <= algo.MaxDebt && open.Refundable >= -algo.MaxDebt
	}
	for _, l := range r.leases {
		isSound = isSound && l.units > 0 && l.units <= algo.MaxDebt
	}
	return isSound
}

// isTime reports whether a time in Unix microseconds fits an int64 as nanoseconds.
func isTime(micros int64) bool { return micros*micro/micro == micros }
