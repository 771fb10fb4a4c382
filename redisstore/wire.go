package redisstore

import (
	"encoding/binary"
	"math"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file writes the script's input. Its one argument is a header and then calls, each a verb, its
// number of keys and its ops. Numbers are little-endian doubles and times are microseconds.

const micro = 1000 // nanoseconds

// A batch's flags.
const (
	flagMustWrite = 1 << iota
	flagOnlyIfRun
	flagNoTime
)

// An op's flags. Each from flagClock on announces more numbers.
const (
	flagOptional = 1 << iota
	flagOpen
	flagRefundable
	flagLate
	flagClock
	flagBan
	flagCalendar
)

func flagIf(isSet bool, flag byte) byte {
	if isSet {
		return flag
	}
	return 0
}

// encode returns the command of a run.
func (d *driver) encode(b *remote.Batch, r *run) []any {
	ops, hasNoTime := 0, d.hasNoTime.Load()
	for _, i := range r.calls {
		ops += len(b.Calls[i].Ops)
	}
	args := append(make([]any, 0, 6+2*ops), "evalsha", scriptHashArg, nil, d.taggedKey(r.tag, "reply:", b.Sender))
	if d.hasNoStruct.Load() {
		args[0], args[1] = "eval", sourceWithStruct()
	} else if r.sendsSource {
		args[0], args[1] = "eval", scriptSource
	}
	input := appendNumbers(make([]byte, 0, 40+56*ops), b.Sequence, remote.ReplyKept.Microseconds(), b.Holder, remote.Lease.Microseconds())
	input = append(input, flagIf(b.IsTrial, flagMustWrite)|flagIf(b.OnlyIfRun, flagOnlyIfRun)|flagIf(hasNoTime, flagNoTime))
	for _, i := range r.calls {
		call, keys := b.Calls[i], 0
		for j := range call.Ops {
			keys += keyCount(call, &call.Ops[j])
		}
		input = binary.LittleEndian.AppendUint32(append(input, byte(call.Verb)), uint32(keys))
		for j := range call.Ops {
			op := &call.Ops[j]
			ledger := d.ledgerKey(op)
			state := ledger[:len(ledger)-len(ledgerSuffix)]
			if args = append(args, state, ledger); keyCount(call, op) == 3 {
				args = append(args, state+banSuffix)
			}
			input = appendOp(input, call, op)
		}
	}
	if hasNoTime {
		args = append(args, d.taggedKey(r.tag, "clock", ""))
	}
	args[2] = len(args) - 3
	return append(args, input)
}

func isDecision(call *remote.Call) bool { return call.Verb == remote.Look || call.Verb == remote.Take }

// keyCount returns 2 for the keys of a state and its ledger, or 3 if the op needs its ban's too.
func keyCount(call *remote.Call, op *remote.Op) int {
	if call.Verb == remote.Reset || isDecision(call) && op.Spec.Ban != nil {
		return 3
	}
	return 2
}

func appendOp(input []byte, call *remote.Call, op *remote.Op) []byte {
	size, hasClock, hasBan := op.Limit, op.Spec.Clock != nil, keyCount(call, op) == 3
	if call.Verb == remote.Reset {
		return appendNumbers(input, int64(flagIf(hasClock, 1)), floorMicro(op.Now)/micro)
	}
	capacity, need := algo.Capacity(size.Burst, op.Headroom), op.Need
	if call.Verb == remote.Adjust {
		capacity, need = size.MaxUsed, op.Receipt.Stamp/micro
	}
	input = append(input, byte(size.Kind), flagIf(op.Optional, flagOptional)|flagIf(op.Open != store.Final, flagOpen)|
		flagIf(op.Open == store.Refundable, flagRefundable)|flagIf(op.IsLate, flagLate)|
		flagIf(hasClock, flagClock)|flagIf(hasBan, flagBan)|flagIf(size.Calendar != nil, flagCalendar))
	input = appendNumbers(input, size.Quota, size.Window/micro, size.Recovery/micro, capacity, need, op.Cost)
	if hasClock {
		input = appendNumbers(input, floorMicro(op.Now)/micro)
	}
	switch {
	case hasBan && op.IsLenient: // No need is an offence against a limit of 0.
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
		input = appendNumbers(input, first)
		for i := range int64(5) {
			input = appendNumbers(input, size.Calendar.Start(first+i)/micro)
		}
	}
	if call.Verb == remote.Adjust {
		input = appendNumbers(input, op.Receipt.Order, floorMicro(op.Receipt.At)/micro, op.Closes.All, op.Closes.Refundable)
	}
	return input
}

func appendNumbers(input []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		input = binary.LittleEndian.AppendUint64(input, math.Float64bits(float64(n)))
	}
	return input
}

func floorMicro(ns int64) int64 { return -algo.CeilMicro(-ns) }
