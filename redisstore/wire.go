package redisstore

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// The script's one argument is a header and then calls, each a verb, its number of keys and its ops.
// The reply is the sequence number, the server's time and then a record for each key. Numbers are
// little-endian doubles and times are microseconds.

type verb byte

const (
	look verb = iota
	take
	adjust
	reset
)

// An op's flags. Each but the first announces more numbers.
const (
	flagOptional = 1 << iota
	flagClock
	flagBan
	flagCalendar
)

// A record is laid out as a stored state. If its version is 0, the next byte is 0 for a key with no
// state, or the number of a fault. A log's has two stamps more. A last byte says if it was charged.
const (
	replyHeaderBytes = 16
	stateBytes       = 34
	stampsBytes      = 16
	micro            = 1000 // nanoseconds
)

var (
	errCalendar = errors.New("redisstore: the server's time keeps leaving the calendar's periods")
	faults      = [...]error{
		errCalendar,
		errors.New("redisstore: the limit's key holds another Redis type than a string; Reset clears it"),
		errors.New("redisstore: the limit's key holds a damaged or foreign value; Reset clears it"),
		errors.New("redisstore: the limit's key holds a newer format than this release reads"),
	}
)

// call is one atomic step on keys with one tag, or on one server.
type call struct {
	tag        int
	keys       []string
	input      []byte
	replyBytes int

	reply     string
	serverNow int64
	err       error

	keyBuffer   [1]string
	inputBuffer [64]byte
}

func newCall(v verb) *call {
	c := new(call)
	c.keys = c.keyBuffer[:0]
	c.input = append(c.inputBuffer[:0], byte(v), 0, 0, 0, 0)
	return c
}

func (c *call) addKey(key string, kind algo.Kind) {
	c.keys, c.replyBytes = append(c.keys, key), c.replyBytes+recordBytes(kind)
	binary.LittleEndian.PutUint32(c.input[1:], uint32(len(c.keys)))
}

func recordBytes(kind algo.Kind) int {
	if kind == algo.SlidingLog {
		return stateBytes + stampsBytes + 1
	}
	return stateBytes + 1
}

// request is what an op asks, beside its limit's own parameters.
type request struct {
	capacity, need, cost int64
	now                  int64 // nanoseconds, by the limit's clock
	calendarAt           int64 // nanoseconds, near the time that the script will use
	flags                byte
}

func (c *call) addOp(limit *counter, key string, r request) {
	who, spec := callerOf(key), limit.spec
	c.tag = who.tag()
	c.addKey(limit.keyOf(&who), spec.Kind)
	if spec.Clock != nil {
		r.flags |= flagClock
	}
	if spec.Calendar != nil {
		r.flags |= flagCalendar
	}
	c.input = append(c.input, byte(spec.Kind), r.flags)
	c.input = appendNumbers(c.input, spec.Quota, spec.Window/micro, spec.Recovery/micro, r.capacity, r.need, r.cost)
	if spec.Clock != nil {
		c.input = appendNumbers(c.input, floorMicro(r.now)/micro)
	}
	if r.flags&flagBan != 0 {
		c.addKey(c.keys[len(c.keys)-1]+banSuffix, spec.Ban.Kind)
		c.input = appendNumbers(c.input, spec.Burst, spec.Ban.Burst)
	}
	if spec.Calendar != nil { // the script has no time zones
		first := spec.Calendar.Index(r.calendarAt) - 1
		c.input = appendNumbers(c.input, first)
		for i := range int64(5) {
			c.input = appendNumbers(c.input, spec.Calendar.Start(first+i)/micro)
		}
	}
}

func appendNumbers(input []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		input = binary.LittleEndian.AppendUint64(input, math.Float64bits(float64(n)))
	}
	return input
}

func numberAt(reply string, offset int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(reply[offset : offset+8]))))
}

// nextRecord takes a record off the reply. The state is the key's just before any charge.
func (c *call) nextRecord(kind algo.Kind) (s algo.State, wasCharged bool, fault error) {
	record := c.reply[:recordBytes(kind)]
	c.reply = c.reply[len(record):]
	s = algo.State{At: numberAt(record, 2) * micro, Used: numberAt(record, 10), Part: numberAt(record, 18), Rate: numberAt(record, 26)}
	if record[0] == 0 && record[1] > 0 {
		return s, false, faults[record[1]-1]
	}
	if kind != algo.SlidingCounter {
		s.Part *= micro
	}
	if kind == algo.SlidingLog {
		s.Log = algo.Excerpt(s.Used, numberAt(record, stateBytes)*micro, numberAt(record, stateBytes+8)*micro)
	}
	return s, record[len(record)-1] == 1, nil
}

// replay decides op from its records, as the script did. On errCalendar it returns the time that
// the script needs the periods around.
func (c *call) replay(op *store.Op, spec *store.Spec) (calendarAt int64) {
	now := c.serverNow
	if spec.Clock != nil {
		now = floorMicro(op.At)
	}
	s, wasCharged, fault := c.nextRecord(spec.Kind)
	if op.Err, op.Charged = fault, false; fault == nil {
		op.Decide(&spec.Limit, &s, now, wasCharged)
	}
	if spec.Ban != nil {
		banState, starts, fault := c.nextRecord(spec.Ban.Kind)
		if ban := store.BanOp(spec.Ban); fault == nil {
			ban.Decide(spec.Ban, &banState, now, starts)
			op.ApplyBan(&ban)
		} else {
			op.Err = fault
		}
	}
	if op.Err != nil {
		op.Decision = algo.Decision{}
	}
	roundToTick(&op.Decision)
	return s.At
}

func roundToTick(d *algo.Decision) {
	if d.RetryAfter != algo.Never {
		d.RetryAfter, d.ResetAfter, d.Delay = ceilMicro(d.RetryAfter), ceilMicro(d.ResetAfter), ceilMicro(d.Delay)
	}
	d.Receipt = algo.CeilMicro(d.Receipt)
}

func ceilMicro[T ~int64](ns T) T { return T(algo.CeilMicro(int64(ns))) }

func floorMicro(ns int64) int64 { return -algo.CeilMicro(-ns) }
