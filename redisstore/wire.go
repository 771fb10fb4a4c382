package redisstore

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file writes the script's input, which lua/input.lua reads. Its one argument is a header and then
// the ops of each call. Numbers are little-endian doubles and times are microseconds.

const micro = 1000 // nanoseconds

// A batch's flags.
const (
	flagMustWrite = 1 << iota
	flagOnlyIfRun
	flagNoTime
)

// An op's flags. With flagClock, flagBan or flagCalendar, more numbers follow.
const (
	flagOptional = 1 << iota
	flagOpen
	flagRefundable
	flagLate
	flagClock
	flagBan
	flagCalendar
	flagMeasured
	flagHasNext
)

// A decision that asks the same as one of the batch's first maxRepeatable different ones is sent as one
// byte in place of a verb: firstRepeat and that one's number, from 1.
const firstRepeat, maxRepeatable = 8, 16

func flagIf(isSet bool, flag uint32) uint32 {
	if isSet {
		return flag
	}
	return 0
}

// encode returns the command of a run.
func (d *driver) encode(b *remote.Batch, r *run) []any {
	ops, hasNoTime, needed := 0, d.hasNoTime.Load(), needs(flagIf(d.hasNoStruct.Load(), uint32(needsStruct)))
	for _, i := range r.calls {
		ops, needed = ops+len(b.Calls[i].Ops), needed|needsOf(b.Calls[i])
	}
	args := append(make([]any, 0, 6+2*ops), nil, nil, nil, d.taggedKey(r.tag, "reply:", b.Sender))
	input := appendNumbers(make([]byte, 0, 128+ops), b.Sequence, b.Holder)
	input = append(input, byte(flagIf(b.IsTrial, flagMustWrite)|flagIf(b.OnlyIfRun, flagOnlyIfRun)|flagIf(hasNoTime, flagNoTime)))
	repeatable := make([][]byte, 0, maxRepeatable)
	for _, i := range r.calls {
		call, start := b.Calls[i], len(input)
		for j := range call.Ops {
			op := &call.Ops[j]
			ledger := d.ledgerKey(op)
			state := ledger[:len(ledger)-len(ledgerSuffix)]
			args = append(args, state, ledger)
			if keyCount(call, op) == 3 {
				args = append(args, state+banSuffix)
			}
			input = appendOp(input, call, op, j+1 < len(call.Ops))
		}
		asked := input[start:]
		if n := slices.IndexFunc(repeatable, func(earlier []byte) bool { return bytes.Equal(earlier, asked) }); n >= 0 {
			input = append(input[:start], byte(firstRepeat+1+n))
		} else if isDecision(call) && len(repeatable) < maxRepeatable {
			repeatable = append(repeatable, asked)
		}
	}
	if hasNoTime {
		args = append(args, d.taggedKey(r.tag, "clock", ""))
	}
	if len(repeatable) == 1 && needed&needsChange == 0 && d.hasShortcut(b.Calls[r.calls[0]]) {
		needed |= needsPlain
	}
	if script := scripts[needed](); r.sendsSource {
		args[0], args[1] = "eval", script.source
	} else {
		args[0], args[1] = "evalsha", script.hash
	}
	args[2] = len(args) - 3
	return append(args, input)
}

func isDecision(call *remote.Call) bool { return call.Verb == remote.Look || call.Verb == remote.Take }

// keyCount returns 2 for the keys of a state and its ledger, or 3 if the op needs its ban's too.
func keyCount(call *remote.Call, op *remote.Op) int {
	if call.Verb >= remote.Reset || isDecision(call) && op.Spec.Ban != nil {
		return 3
	}
	return 2
}

func flagsOf(call *remote.Call, op *remote.Op) uint32 {
	return flagIf(op.Optional, flagOptional) | flagIf(op.Open != store.Final, flagOpen) |
		flagIf(op.Open == store.Refundable, flagRefundable) | flagIf(op.IsLate, flagLate) | flagIf(op.Spec.Clock != nil, flagClock) |
		flagIf(isDecision(call) && op.Spec.Ban != nil, flagBan) | flagIf(op.Limit.Calendar != nil, flagCalendar) |
		flagIf(op.Measures, flagMeasured)
}

func appendOp(input []byte, call *remote.Call, op *remote.Op, hasNext bool) []byte {
	size, hasClock, hasBan := op.Limit, op.Spec.Clock != nil, isDecision(call) && op.Spec.Ban != nil
	capacity, need := algo.Capacity(size.Burst, op.Headroom), op.Need
	if call.Verb == remote.Adjust {
		capacity, need = size.MaxUsed, op.Receipt.Stamp/micro
	}
	input = binary.LittleEndian.AppendUint32(append(input, byte(call.Verb), byte(size.Kind)), flagsOf(call, op)|flagIf(hasNext, flagHasNext))
	input = appendNumbers(input, size.Quota, size.Window/micro, size.Recovery/micro, capacity, need, op.Cost)
	if hasClock {
		input = appendNumbers(input, algo.FloorMicro(op.Now)/micro)
	}
	switch {
	case hasBan && op.IsLenient: // With a limit of 0 here, the script finds no offence.
		input = appendNumbers(input, 0, op.Spec.Ban.Burst)
	case hasBan:
		input = appendNumbers(input, size.Burst, op.Spec.Ban.Burst)
	}
	if size.Calendar != nil { // The script has no time zones.
		at := op.Now
		if call.CalendarAt != 0 {
			at = call.CalendarAt
		}
		first := size.Calendar.Index(at) - 1
		for i := range int64(5) {
			input = appendNumbers(input, size.Calendar.Start(first+i)/micro)
		}
		input = appendNumbers(input, first)
	}
	if r := &op.Receipt; call.Verb == remote.Adjust || call.Verb == remote.Renew {
		input = appendNumbers(input, r.Order, algo.FloorMicro(r.At)/micro, r.Era, r.Mark, op.Closes.All, op.Closes.Refundable)
	}
	return input
}

func appendNumbers(input []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		input = binary.LittleEndian.AppendUint64(input, math.Float64bits(float64(n)))
	}
	return input
}
