package redisstore

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// The script's one argument is a header and then calls, each a verb and its ops. Its reply is the
// sequence number, the server's time and then records of fixed size. Numbers are little-endian
// doubles and times are microseconds. None of this is stored, beyond the last reply.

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

// A record starts with one of these. A fault's index in faults follows charged.
const (
	uncharged = iota
	charged
)

const (
	replyHeaderBytes = 16
	recordBytes      = 33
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
	tag     int
	keys    []string
	input   []byte
	records int

	reply     string
	serverNow int64
	err       error

	keyBuffer   [1]string
	inputBuffer [64]byte
}

// newCall starts a call of count ops. With alone, the script charges without looking at all first.
func newCall(v verb, count int, alone bool) *call {
	c := new(call)
	c.keys = c.keyBuffer[:0]
	c.input = appendBool(binary.LittleEndian.AppendUint32(append(c.inputBuffer[:0], byte(v)), uint32(count)), alone)
	return c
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
	c.tag, c.keys = who.tag(), append(c.keys, limit.keyOf(&who))
	if c.records++; spec.Kind == algo.SlidingLog {
		c.records++
	}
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
		c.keys, c.records = append(c.keys, c.keys[len(c.keys)-1]+banSuffix), c.records+1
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

func appendBool(input []byte, b bool) []byte {
	if b {
		return append(input, 1)
	}
	return append(input, 0)
}

func numberAt(reply string, offset int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(reply[offset : offset+8]))))
}

// nextRecord takes a record off the reply. The state is the key's just before any charge.
func (c *call) nextRecord(kind algo.Kind) (s algo.State, wasCharged bool, fault error) {
	record := c.reply[:recordBytes]
	c.reply = c.reply[recordBytes:]
	s = algo.State{At: numberAt(record, 1) * micro, Used: numberAt(record, 9), Part: numberAt(record, 17), Rate: numberAt(record, 25)}
	if kind != algo.SlidingCounter {
		s.Part *= micro
	}
	if kind == algo.SlidingLog {
		s.Log = algo.Excerpt(s.Used, numberAt(c.reply, 1)*micro, numberAt(c.reply, 9)*micro)
		c.reply = c.reply[recordBytes:]
	}
	if status := int(record[0]); status > charged {
		return s, false, faults[status-charged-1]
	}
	return s, record[0] == charged, nil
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
