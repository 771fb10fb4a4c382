package redisstore

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/store"
)

// The script's one argument is a header and then calls, each a verb, its number of keys and its ops.
// The reply is the sequence number, the server's time and then a record for each state and
// ban. Numbers are little-endian doubles and times are microseconds.

type verb byte

const (
	look verb = iota
	take
	adjust
	reset
	fence
)

// An op's flags. Each from flagClock on announces more numbers.
const (
	flagOptional = 1 << iota
	flagOpen
	flagRefundable
	flagClock
	flagBan
	flagCalendar
)

// A record is laid out as a stored state. If its version is 0, the next byte is 0 for a key with no
// state, or the number of a fault. A log's has two stamps more. A trailer has a byte that says if
// it was charged, and what the key's open charges would give back.
const (
	replyHeaderBytes = 16
	stateBytes       = 34
	stampsBytes      = 16
	trailerBytes     = 17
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
	firstKey  int // the index in the script's KEYS of the next op's state
	err       error
	// sentIn is set for a change of a charge, once that has been handed to the client library.
	sentIn atomic.Pointer[delivery]

	keyBuffer   [3]string
	inputBuffer [64]byte
}

func newCall(v verb) *call {
	c := new(call)
	c.keys = c.keyBuffer[:0]
	c.input = append(c.inputBuffer[:0], byte(v), 0, 0, 0, 0)
	return c
}

func (c *call) addKey(key string) {
	c.keys = append(c.keys, key)
	binary.LittleEndian.PutUint32(c.input[1:], uint32(len(c.keys)))
}

// addStateKeys adds the keys of a state and its ledger, and returns the first.
func (c *call) addStateKeys(limit *counter, key string) string {
	who := callerOf(key)
	ledger := limit.ledgerKeyOf(&who)
	state := ledger[:len(ledger)-len(ledgerSuffix)]
	c.tag = who.tag()
	c.addKey(state)
	c.addKey(ledger)
	return state
}

func recordBytes(kind algo.Kind) int {
	if kind == algo.SlidingLog {
		return stateBytes + stampsBytes + trailerBytes
	}
	return stateBytes + trailerBytes
}

// request is what an op asks, beside its limit's own parameters.
type request struct {
	capacity, need, cost int64
	now                  int64 // nanoseconds, by the limit's clock
	calendarAt           int64 // nanoseconds, near the time that the script will use
	flags                byte
}

func (c *call) addOp(limit *counter, size *algo.Limit, key string, r request) {
	spec, stateKey := limit.spec, c.addStateKeys(limit, key)
	c.replyBytes += recordBytes(size.Kind)
	if spec.Clock != nil {
		r.flags |= flagClock
	}
	if size.Calendar != nil {
		r.flags |= flagCalendar
	}
	c.input = append(c.input, byte(size.Kind), r.flags)
	c.input = appendNumbers(c.input, size.Quota, size.Window/micro, size.Recovery/micro, r.capacity, r.need, r.cost)
	if spec.Clock != nil {
		c.input = appendNumbers(c.input, floorMicro(r.now)/micro)
	}
	if r.flags&flagBan != 0 {
		c.addKey(stateKey + banSuffix)
		c.replyBytes += recordBytes(spec.Ban.Kind)
		c.input = appendNumbers(c.input, size.Burst, spec.Ban.Burst)
	}
	if size.Calendar != nil { // the script has no time zones
		first := size.Calendar.Index(r.calendarAt) - 1
		c.input = appendNumbers(c.input, first)
		for i := range int64(5) {
			c.input = appendNumbers(c.input, size.Calendar.Start(first+i)/micro)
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

// record is the script's answer about one state.
type record struct {
	state      algo.State // just before any charge
	wasCharged bool
	back       algo.OpenUnits
	fault      error
}

// nextRecord takes a record off the reply.
func (c *call) nextRecord(kind algo.Kind) (r record) {
	text := c.reply[:recordBytes(kind)]
	c.reply = c.reply[len(text):]
	s, trailer := &r.state, text[len(text)-trailerBytes:]
	s.At, s.Used, s.Part, s.Rate = numberAt(text, 2)*micro, numberAt(text, 10), numberAt(text, 18), numberAt(text, 26)
	if text[0] == 0 && text[1] > 0 {
		r.fault = faults[text[1]-1]
		return r
	}
	if kind != algo.SlidingCounter {
		s.Part *= micro
	}
	if kind == algo.SlidingLog {
		s.Log = algo.Excerpt(s.Used, numberAt(text, stateBytes)*micro, numberAt(text, stateBytes+8)*micro)
	}
	r.wasCharged, r.back = trailer[0] == 1, algo.OpenUnits{All: numberAt(trailer, 1), Refundable: numberAt(trailer, 9)}
	return r
}

// replay decides op from its records, as the script did. On errCalendar it returns the time that
// the script needs the periods around.
func (c *call) replay(op *store.Op, spec *store.Spec) (calendarAt int64) {
	now := c.serverNow
	if spec.Clock != nil {
		now = floorMicro(op.At)
	}
	r := c.nextRecord(spec.Kind)
	op.Answer = store.Answer{At: op.At, Err: r.fault, Order: c.serverNow/micro + int64(c.firstKey/2)}
	c.firstKey += 2
	if r.fault == nil {
		op.Decide(&r.state, now, r.wasCharged)
		if !op.Allowed {
			op.Excuse(&r.state, now, r.back)
		}
	}
	if spec.Ban != nil {
		c.firstKey++
		if ban := c.nextRecord(spec.Ban.Kind); ban.fault == nil {
			op.ApplyBan(spec.Ban, &ban.state, now, ban.wasCharged)
		} else {
			op.Err = ban.fault
		}
	}
	if op.Err != nil {
		op.Decision = algo.Decision{}
	}
	roundToTick(&op.Decision)
	return r.state.At
}

func roundToTick(d *algo.Decision) {
	if d.RetryAfter != algo.Never {
		d.RetryAfter, d.ResetAfter, d.Delay = ceilMicro(d.RetryAfter), ceilMicro(d.ResetAfter), ceilMicro(d.Delay)
	}
	d.Receipt = algo.CeilMicro(d.Receipt)
}

func ceilMicro[T ~int64](ns T) T { return T(algo.CeilMicro(int64(ns))) }

func floorMicro(ns int64) int64 { return -algo.CeilMicro(-ns) }
