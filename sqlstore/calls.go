package sqlstore

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file runs calls on rows. The arithmetic is that of packages algo and store, as in memory.

// step is an op on its row.
type step struct {
	*transaction
	op     *remote.Op
	row    *row
	result *remote.Result
	// at is the time by the limit's clock, in nanoseconds.
	at int64
}

func (t *transaction) runCall(call *remote.Call) []remote.Result {
	results, steps := make([]remote.Result, len(call.Ops)), make([]step, 0, 4)
	for i := range call.Ops {
		steps = append(steps, t.stepOf(&call.Ops[i], &results[i]))
	}
	switch s := &steps[0]; {
	case call.Verb == remote.Look || call.Verb == remote.Take:
		decide(steps, call.Verb == remote.Take)
	case call.Verb == remote.Reset:
		s.reset()
	case s.row.fault != nil:
	case call.Verb == remote.LiftBan:
		s.row.ban = store.LiftedBan(s.at)
		s.noteChange()
	default:
		s.change(call.Verb)
	}
	return results
}

func (t *transaction) stepOf(op *remote.Op, result *remote.Result) step {
	s := step{t, op, t.rows[idOfOp(op)], result, t.now * micro}
	if op.Spec.Clock != nil {
		s.at = algo.FloorMicro(op.Now)
	}
	s.row.decode(op.Limit)
	s.row.book.Open = slices.DeleteFunc(s.row.book.Open, func(open algo.OpenCharges) bool { return open.FinalAt <= t.now })
	if op.Limit.Kind == algo.InFlight {
		s.row.sumLeases(t.now)
	}
	result.At, result.Err = s.at, s.row.fault
	return s
}

// decide looks at all ops, and if commit is set and they pass, charges them.
func decide(steps []step, commit bool) {
	ops := make([]store.Op, len(steps))
	for i := range steps {
		s, op := &steps[i], &ops[i]
		*op = s.op.Asked()
		op.Answer = s.result.Answer
		if op.Err == nil {
			s.look(op)
		}
		commit = commit && !op.Blocks()
	}
	for i := range steps {
		s, op := &steps[i], &ops[i]
		if commit && op.Allowed {
			s.charge(op)
		}
		if op.Measures && op.Err == nil {
			op.NoteReading(s.measure())
		}
		remote.RoundToTick(&op.Decision, time.Microsecond)
		if op.Charged && op.Cost > 0 {
			op.Receipt = algo.Pack(op.Receipt, op.Limit.Mark(&s.row.book.History, op.Receipt))
		}
		s.result.Answer = op.Answer
		s.tellState()
	}
}

// look answers op, and starts the ban that it may have earned.
func (s *step) look(op *store.Op) {
	r, banLimit := s.row, s.op.Spec.Ban
	state := r.state
	chargedAt := state.At
	changed, offends := op.Judge(&state, &r.book, s.at, false, banLimit != nil)
	if changed {
		s.replaceState(state)
	}
	if ban := r.ban; banLimit != nil {
		starts := offends && store.IsNewOverrun(&ban, chargedAt)
		if s.op.IsLate { // The ban was earned during an outage, and the cost is what is left of it.
			banLimit, starts = algo.NewBan(time.Duration(s.op.Cost*micro)), s.op.Cost > 0
		}
		if starts || ban.Used > 0 {
			banChanged := op.ApplyBan(banLimit, &ban, s.at, starts)
			if banChanged {
				r.ban, changed = ban, true
			}
		}
	}
	if changed {
		s.noteChange()
	}
}

// charge charges op, which has been found to fit.
func (s *step) charge(op *store.Op) {
	r := s.row
	state := r.state
	changed := op.Decide(&state, s.at, true)
	if changed {
		s.replaceState(state)
	}
	s.order++
	op.Order, op.Era = s.order, r.book.Era
	if op.Held {
		op.Receipt = op.Order * micro
	}
	if !changed {
		return
	}
	if op.Held {
		s.editLease(r, func(own *lease) { own.units += op.Cost })
	}
	if op.Open != store.Final && op.Cost > 0 {
		op.Limit.AddOpen(&r.book, algo.Receipt{Stamp: algo.CeilMicro(op.Receipt), Order: op.Order, At: s.at, Era: op.Era}, op.Open.Units(op.Cost))
		s.keepOpen(op.Order)
	}
	s.noteChange()
}

func (s *step) keepOpen(order int64) { s.row.book.KeepOpen(order, s.now+remote.OpenFor.Microseconds()) }

// replaceState gives the row a state that a decision has changed.
func (s *step) replaceState(state algo.State) {
	if r, size := s.row, s.op.Limit; size.ChangesRate(&r.state, state.Rate) {
		s.order++
		size.NoteRate(&r.book.History, r.state, state.Rate, s.at, s.order)
	}
	s.row.state = state
}

// change does an Adjust or a Renew.
func (s *step) change(verb remote.Verb) {
	r, op := s.row, s.op
	var before store.Reading
	if op.Measures {
		before = s.measure()
	}
	s.order++
	switch {
	case verb == remote.Renew:
		s.keepOpen(op.Receipt.Order)
	case op.Open == store.Final:
		r.book.Close(op.Receipt.Order, op.Closes)
	default:
		r.book.Reopen(op.Receipt, op.Closes)
		s.keepOpen(op.Receipt.Order)
	}
	switch {
	case op.Limit.Kind == algo.InFlight:
		s.changeLease(r, verb, op)
	case op.Cost > 0 && op.IsLate:
		op.Limit.AddLateCharge(&r.state, &r.book, s.at, s.order, algo.LateCharge{At: algo.FloorMicro(op.Receipt.At), Units: op.Cost})
	case op.Cost != 0:
		op.Limit.Adjust(&r.state, &r.book, s.at, s.order, op.Receipt, op.Cost)
	}
	if op.Cost != 0 && op.Limit.IsEmpty(&r.state) {
		r.clear(r.kind)
	}
	s.noteChange()
	s.tellState()
	s.result.Era = r.book.Era
	if op.Measures {
		s.result.Reading = s.measure()
		s.result.Reading.Before = before.After
	}
}

// reset forgets the key's usage and ban. It also clears a row that cannot be read.
func (s *step) reset() {
	r := s.row
	s.order++
	if r.fault == nil {
		s.op.Limit.Reset(&r.state, &r.book, s.at, s.order)
	} else {
		r.book = algo.Ledger{}
	}
	r.clear(r.kind)
	r.ban, r.fault, s.result.Err = algo.State{}, nil, nil
	s.noteChange()
}

func (s *step) measure() store.Reading {
	return store.Measure(s.op.Limit, s.row.state, &s.row.book, s.at)
}

// tellState copies the row's state to the result, for the last known state.
func (s *step) tellState() {
	if s.row.fault != nil {
		return
	}
	state := s.row.state
	s.op.Limit.Used(&state, s.at)
	if state.Log != nil {
		s.result.LogStamp, state.Log = state.Log.Newest(), nil
	}
	s.result.State, s.result.Ban = state, s.row.ban
}

// noteChange marks the row as changed, and has it kept for as long as anything in it matters.
func (s *step) noteChange() {
	r, end := s.row, s.at // The end is by the limit's clock.
	if r.state.Rate > 0 && r.kind != algo.InFlight {
		end = s.op.Limit.RestoredAt(r.state, s.at)
	}
	if r.ban.Used > 0 {
		end = max(end, r.ban.At+r.ban.Used*micro)
	}
	if r.book.Remembers() {
		end = max(end, r.book.Until)
	}
	life := algo.CeilMicro(end-s.at) / micro
	if s.op.Spec.Clock != nil && (life > 0 || r.ban.Used > 0 || r.book.Remembers()) { // That clock may go back.
		life = max(life, remote.OwnClockKept.Microseconds())
	}
	r.isChanged, r.expires = true, s.now+life
	for _, open := range r.book.Open {
		r.expires = max(r.expires, open.FinalAt)
	}
	for _, l := range r.leases {
		r.expires = max(r.expires, l.ends)
	}
}
