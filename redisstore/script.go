package redisstore

import (
	"embed"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file joins the Lua files into scripts. Redis makes each function of a script anew for every run,
// so a batch gets a script that has only what it needs.

//go:embed lua
var luaFiles embed.FS

// needs is a set of the script's optional parts.
type needs uint8

const (
	needsCounts needs = 1 << iota // a bucket or a window
	needsLog
	needsInFlight
	needsJoint  // several ops in a call, or a ban
	needsChange // any verb but Look and Take
	needsStruct // the server's Lua has no struct library
	needsPlain  // the shortcut of plain.lua goes first
	allNeeds    = 1<<iota - 1
)

// luaParts returns the files of the general script for a batch with these needs, in order.
func luaParts(n needs) (names []string) {
	add := func(isNeeded bool, more ...string) {
		if isNeeded {
			names = append(names, more...)
		}
	}
	counts, log, joint, change := n&needsCounts != 0, n&needsLog != 0, n&needsJoint != 0, n&needsChange != 0
	add(true, "common", "begin", "steps", "history", "ledger")
	add(counts, "refund", "counts")
	add(counts && change, "counts_adjust")
	add(log, "log_entries", "log_trailer", "log_storage", "log_decide")
	add(log && change, "log_adjust")
	add(n&needsInFlight != 0, "inflight")
	add(true, "decide")
	add(joint || change, "life")
	add(joint, "joint")
	add(change, "adjust")
	add(true, "input", "batch", "commit")
	return names
}

func needsOf(call *remote.Call) (n needs) {
	switch {
	case !isDecision(call):
		n = needsChange
	case len(call.Ops) > 1 || call.Ops[0].Spec.Ban != nil:
		n = needsJoint | needsCounts // A ban is a bucket.
	}
	for i := range call.Ops {
		switch call.Ops[i].Limit.Kind {
		case algo.SlidingLog:
			n |= needsLog
		case algo.InFlight:
			n |= needsInFlight
		default:
			n |= needsCounts
		}
	}
	return n
}

// shortLog is how many entries a log may have for the shortcut.
const shortLog = 64

// hasShortcut reports whether plain.lua can decide a batch whose calls all ask the same as this one.
func (d *driver) hasShortcut(call *remote.Call) bool {
	op, n := &call.Ops[0], needsOf(call)
	return call.Verb == remote.Take && (n == needsCounts || n == needsLog && !d.hasLongLog.Load()) &&
		op.Cost > 0 && flagsOf(call, op)&^flagClock == 0
}

// luaConstants are written into a script in place of their names. As variables they would cost each run
// a tenth of its time.
var luaConstants = map[string]any{
	"TOKEN_BUCKET": algo.TokenBucket, "LEAKY_BUCKET": algo.LeakyBucket, "FIXED_WINDOW": algo.FixedWindow,
	"SLIDING_LOG": algo.SlidingLog, "SLIDING_COUNTER": algo.SlidingCounter, "IN_FLIGHT": algo.InFlight,
	"MAX_QUOTA": float64(algo.MaxQuota), "MAX_DEBT": float64(algo.MaxDebt), "MAX_RECOVERY": algo.MaxRecovery.Microseconds(),
	"MAX_LEDGER_ENTRIES": algo.MaxLedgerEntries, "MAX_MARK": algo.MaxMark,
	"EXACT": "(2 ^ 53)", // Whole numbers below this are exact.

	// The input.
	"TAKE": remote.Take, "ADJUST": remote.Adjust, "RESET": remote.Reset, "RENEW": remote.Renew, "LIFT_BAN": remote.LiftBan,
	"FIRST_REPEAT": firstRepeat,
	"MUST_WRITE":   flagMustWrite, "ONLY_IF_RUN": flagOnlyIfRun, "NO_TIME": flagNoTime,
	"OPTIONAL": flagOptional, "OPEN": flagOpen, "REFUNDABLE": flagRefundable, "LATE": flagLate,
	"CLOCK": flagClock, "BAN": flagBan, "CALENDAR": flagCalendar, "MEASURED": flagMeasured, "HAS_NEXT": flagHasNext,

	// The reply.
	"ABSENT": luaZeros("", stateBytes), "NO_STAMPS": luaZeros("", stampsBytes),
	"NO": luaZeros("", trailerBytes), "YES": luaZeros(`\1`, trailerBytes-1),
	"FAULT_CALENDAR": faultCalendar, "FAULT_TYPE": faultType, "FAULT_DAMAGED": faultDamaged, "FAULT_NEWER": faultNewer,
	"REPLY_KEPT": remote.ReplyKept.Microseconds(), "REPLY_KEPT_MILLIS": fmt.Sprintf("'%d'", remote.ReplyKept.Milliseconds()),

	// What is stored, as docs/redis.md describes it.
	"VERSION": 1, "STATE": "'<BBdddd'", "STATE_BYTES": stateBytes, "LEASE_TIME": remote.Lease.Microseconds(),
	"LOG_HEADER": "'<BBdddddd'", "LOG_HEADER_BYTES": 50, "ENTRY": "'<dd'", "ENTRY_BYTES": 16,
	"OWN_CLOCK_TTL": remote.OwnClockKept.Microseconds(), "OPEN_FOR": remote.OpenFor.Microseconds(),
	"OPEN_COUNT_BYTE": 3, "BASE_COUNT_BYTE": 4, // These bytes of a ledger count its open charges and its bases.
	"SHORT_LOG_END":   fmt.Sprintf("'%d'", 50+shortLog*16), // This is one byte past a short log, so a longer one shows.
	"MAX_LOG_ENTRIES": 1 << 20,
	"PAGE_BYTES":      256,        // So much of a log is read at once.
	"WRAP":            "(2 ^ 52)", // A log's running totals start from 0 again here.
	"TRAILER_MARK":    0.5,        // No stamp has a fraction, so what is left of a removed entry is no mark.
}

func luaZeros(first string, n int) string { return "'" + first + strings.Repeat(`\0`, n) + "'" }

// script holds two strings. They are stored as any, so that adding them to a command allocates nothing.
type script struct{ source, hash any }

var scripts = func() (all [allNeeds + 1]func() script) {
	for n := range all {
		all[n] = sync.OnceValue(func() script { return joinScript(needs(n)) })
	}
	return all
}()

// capitals matches a name in capitals, and also a string or a comment, which are left as they are.
var capitals = regexp.MustCompile(`--.*|'[^'\n]*'|\b[A-Z][A-Z_]+\b`)

func joinScript(n needs) script {
	joined := readLua(luaParts(n)...)
	if n&needsPlain != 0 {
		shortcut := "plain_counts"
		if n&needsLog != 0 {
			shortcut = "plain_log"
		}
		joined = "local function runGeneral()\n" + joined + "end\n" + readLua("common", "begin", "plain", shortcut, "commit")
	}
	if n&needsStruct != 0 {
		joined = readLua("struct") + joined
	}
	source := capitals.ReplaceAllStringFunc(joined, func(name string) string {
		if value, isConstant := luaConstants[name]; isConstant {
			return fmt.Sprint(value)
		}
		return name
	})
	return script{source, redis.NewScript(source).Hash()}
}

func readLua(names ...string) (source string) {
	for _, name := range names {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source += string(text)
	}
	return source
}

// lacksStruct reports whether the script has failed for want of the struct library. The second wording
// is that of a miniredis that does not protect its globals.
func lacksStruct(err error) bool {
	return strings.Contains(err.Error(), "global variable 'struct'") || strings.Contains(err.Error(), "(nil) with key 'pack'")
}

// noteLongLogs turns the shortcut off for all logs, once any log may have become too long for it.
func (d *driver) noteLongLogs(b *remote.Batch, places []int) {
	for _, i := range places {
		if results := b.Replies[i].Results; len(results) > 0 && results[0].State.Used > shortLog && b.Calls[i].Ops[0].Limit.Kind == algo.SlidingLog {
			d.hasLongLog.Store(true)
		}
	}
}
