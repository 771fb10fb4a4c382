package redisstore

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file reads the script's reply: the sequence number, the server's time and then a record for each
// state and ban. A reply with no time says that the batch has not run.
//
// A record is laid out as a stored state. If its version is 0, the next byte is 0 for a key with no
// state, or the number of a fault. A log's has two stamps more. A trailer has a byte that says if
// it was charged. Then comes the charge's mark, or else what the key's open charges would give back. The state
// of a measured op is followed by its final units before a change and afterwards, and its open units.

const (
	replyHeaderBytes = 16
	stateBytes       = 34
	stampsBytes      = 16
	trailerBytes     = 17
	readingBytes     = 24
)

// The faults of a record.
const (
	faultCalendar = iota + 1
	faultType
	faultDamaged
	faultNewer
)

var (
	errMismatch = errors.New("the script's reply does not match the request")
	errCalendar = errors.New("redisstore: the server's time is outside the calendar's periods")
	faults      = [...]error{
		faultCalendar: errCalendar,
		faultType:     errors.New("redisstore: the limit's key holds another Redis type than a string; Reset clears it"),
		faultDamaged:  errors.New("redisstore: the limit's key holds a damaged or foreign value; Reset clears it"),
		faultNewer:    errors.New("redisstore: the limit's key holds a newer format than this release reads"),
	}
)

// reader is the rest of a reply.
type reader struct {
	text      string
	serverNow int64
	key       int // the index in the script's KEYS of the next op's state
	isShort   bool
}

// decode fills in the replies to the calls at these places of b.
func decode(b *remote.Batch, places []int, reply string) error {
	if len(reply) < replyHeaderBytes || numberAt(reply, 0) != b.Sequence {
		return errMismatch
	}
	// Lua counts from 1, and the reply's key is the first.
	r := reader{text: reply[replyHeaderBytes:], serverNow: numberAt(reply, 8) * micro, key: 2}
	if r.serverNow == 0 {
		turnAway(b, places)
		return nil
	}
	ops := 0
	for _, i := range places {
		ops += len(b.Calls[i].Ops)
	}
	results := make([]remote.Result, ops)
	for _, i := range places {
		n := len(b.Calls[i].Ops)
		b.Replies[i], results = r.readCall(b.Calls[i], results[:n]), results[n:]
	}
	if r.isShort || r.text != "" {
		return errMismatch
	}
	b.StoreTime = r.serverNow
	return nil
}

// turnAway marks the calls at these places of b as not run.
func turnAway(b *remote.Batch, places []int) {
	for _, i := range places {
		b.Replies[i] = remote.Reply{Status: remote.NotRun}
	}
}

func (r *reader) readCall(call *remote.Call, results []remote.Result) remote.Reply {
	reply := remote.Reply{Status: remote.Done, Results: results}
	for i := range call.Ops {
		op, result := &call.Ops[i], &results[i]
		result.At = r.serverNow
		if op.Spec.Clock != nil {
			result.At = algo.FloorMicro(op.Now)
		}
		if call.Verb < remote.Reset {
			r.readOp(call, op, result)
		}
		r.key += keyCount(call, op)
		if result.Err != nil && errors.Is(result.Err, errCalendar) {
			reply = remote.Reply{Status: remote.NotRun, CalendarAt: result.State.At}
		}
	}
	return reply
}

// readOp decides op from its records, as the script did.
func (r *reader) readOp(call *remote.Call, op *remote.Op, result *remote.Result) {
	count, now := r.readRecord(op.Limit.Kind, &result.State), result.At
	result.Err, result.LogStamp, result.Era = count.fault, count.newest, count.era
	if op.Measures {
		result.Reading = r.readReading()
	}
	if !isDecision(call) {
		result.State.Log = nil
		return
	}
	replay := op.Asked()
	replay.At, replay.Err, replay.Order, replay.Era = now, count.fault, r.serverNow/micro+int64(r.key/2), count.era
	if count.fault == nil {
		replay.Decide(&result.State, now, count.wasCharged)
		if !replay.Allowed {
			replay.Excuse(&result.State, now, count.back)
		}
	}
	if op.Spec.Ban != nil {
		if ban := r.readRecord(op.Spec.Ban.Kind, &result.Ban); ban.fault == nil {
			replay.ApplyBan(op.Spec.Ban, &result.Ban, now, ban.wasCharged)
		} else {
			replay.Err = ban.fault
		}
	}
	switch {
	case replay.Err != nil:
		replay.Decision = algo.Decision{}
	case replay.Charged && replay.Held:
		replay.Receipt = replay.Order * micro
	case replay.Charged && op.Cost > 0:
		result.LogStamp = replay.Receipt
	}
	if op.Measures {
		result.Reading.Before = result.Reading.After
		replay.NoteReading(result.Reading)
	}
	remote.RoundToTick(&replay.Decision, time.Microsecond)
	if !replay.Held {
		replay.Receipt = algo.Pack(replay.Receipt, count.mark)
	}
	result.Answer, result.State.Log = replay.Answer, nil
}

// record is what the script says beside a state.
type record struct {
	wasCharged bool
	mark, era  int64
	back       algo.OpenUnits
	newest     int64 // a log's last stamp
	fault      error
}

// readRecord takes a record off the reply. Its state is that before a charge, or after a change.
func (r *reader) readRecord(kind algo.Kind, s *algo.State) record {
	size := stateBytes + trailerBytes
	if kind == algo.SlidingLog {
		size += stampsBytes
	}
	if len(r.text) < size || r.text[0] == 0 && int(r.text[1]) >= len(faults) {
		r.isShort = true
		return record{fault: errMismatch}
	}
	text, trailer := r.text[:size], r.text[size-trailerBytes:size]
	r.text = r.text[size:]
	s.At, s.Used, s.Part, s.Rate = numberAt(text, 2)*micro, numberAt(text, 10), numberAt(text, 18), numberAt(text, 26)
	if text[0] == 0 && text[1] > 0 {
		return record{fault: faults[text[1]]}
	}
	found := record{wasCharged: trailer[0] == 1}
	if found.wasCharged {
		found.mark, found.era = numberAt(trailer, 1), numberAt(trailer, 9)
	} else {
		found.back = algo.OpenUnits{All: numberAt(trailer, 1), Refundable: numberAt(trailer, 9)}
	}
	if kind != algo.SlidingCounter {
		s.Part *= micro
	}
	if kind == algo.SlidingLog {
		found.newest = numberAt(text, stateBytes+8) * micro
		s.Log = algo.Excerpt(s.Used, numberAt(text, stateBytes)*micro, found.newest)
	}
	return found
}

func (r *reader) readReading() store.Reading {
	if len(r.text) < readingBytes {
		r.isShort = true
		return store.Reading{}
	}
	text := r.text
	r.text = text[readingBytes:]
	return store.Reading{IsTaken: true, Before: numberAt(text, 0), After: numberAt(text, 8), Open: numberAt(text, 16)}
}

func numberAt(reply string, offset int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(reply[offset : offset+8]))))
}
