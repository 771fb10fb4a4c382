package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// replyOutlivesTimeout is how long after its deadline a batch's copy may still reach the server,
// and so also how long it can be asked whether the batch has run.
const replyOutlivesTimeout = 30 * time.Second

// sender numbers its batches. The script keeps its last reply under its id, and so knows a batch
// that the client library has sent again.
type sender struct {
	store    *Store
	id       string
	sequence int64
}

func newSender(s *Store) *sender { return &sender{store: s, id: rand.Text()[:16]} }

// run is the calls of a batch that have one tag, and so one script.
type run struct {
	calls []*call
	cmd   *redis.Cmd
}

// send gives each call of b its reply or its error, and returns one of the errors.
func (s *sender) send(b *batch) (failure error) {
	s.sequence++
	slices.SortStableFunc(b.calls, func(x, y *call) int { return x.tag - y.tag })
	runs := make([]*run, 0, 1)
	for rest := b.calls; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].tag == rest[0].tag {
			n++
		}
		runs, rest = append(runs, &run{rest[:n], s.command(b, rest[:n])}), rest[n:]
	}
	for pending := runs; len(pending) > 0; pending = notRun(b.ctx, pending) {
		s.exchange(b.ctx, pending)
	}
	for _, r := range runs {
		if err := r.deliver(s.sequence); err != nil {
			failure = unavailable(err)
			for _, c := range r.calls {
				c.err = failure
			}
		}
	}
	return failure
}

// notRun returns, with new commands, the runs that the server turned away for a passing reason.
func notRun(ctx context.Context, runs []*run) (again []*run) {
	const migrationPause = 2 * time.Millisecond
	pause := time.Duration(0)
	for _, r := range runs {
		switch err, args := r.cmd.Err(), r.cmd.Args(); {
		case err == nil || ctx.Err() != nil:
		case redis.HasErrorPrefix(err, "NOSCRIPT"): // after a restart, a failover or a flush
			r.cmd = redis.NewCmd(ctx, append([]any{"eval", scriptSource}, args[2:]...)...)
			again = append(again, r)
		case slotIsMoving(err):
			r.cmd = redis.NewCmd(ctx, args...)
			again, pause = append(again, r), migrationPause
		}
	}
	time.Sleep(pause)
	return again
}

// slotIsMoving reports whether a cluster kept redirecting for longer than the client would follow.
func slotIsMoving(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask || redis.IsTryAgainError(err)
}

func (s *sender) command(b *batch, calls []*call) *redis.Cmd {
	keys, size := 1, 17
	for _, c := range calls {
		keys, size = keys+len(c.keys), size+len(c.input)
	}
	replyKey := s.store.replyKey(calls[0].tag, s.id)
	args := append(make([]any, 0, keys+4), "evalsha", scriptHash, keys, replyKey)
	input := appendNumbers(make([]byte, 0, size), s.sequence, (s.store.timeout + replyOutlivesTimeout).Microseconds())
	var mustWrite byte
	if b.trial { // a full or read-only server can still answer a refusal
		mustWrite = 1
	}
	input = append(input, mustWrite)
	var sent *delivery
	for _, c := range calls {
		if verb(c.input[0]) == adjust {
			if sent == nil {
				sent = &delivery{replyKey, s.sequence, time.Now()}
			}
			c.sentIn.Store(sent)
		}
		for i := range c.keys {
			args = append(args, c.keys[i])
		}
		input = append(input, c.input...)
	}
	return redis.NewCmd(b.ctx, append(args, input)...)
}

// exchange sends the runs' commands in one round trip. Each command keeps its own error.
func (s *sender) exchange(ctx context.Context, runs []*run) {
	switch len(runs) {
	case 0:
	case 1:
		_ = s.store.client.Process(ctx, runs[0].cmd)
	default:
		pipe := s.store.client.Pipeline()
		for _, r := range runs {
			_ = pipe.Process(ctx, r.cmd)
		}
		_, _ = pipe.Exec(ctx)
	}
}

func (r *run) deliver(sequence int64) error {
	reply, err := r.cmd.Text()
	if err != nil {
		return err
	}
	size := replyHeaderBytes
	for _, c := range r.calls {
		size += c.replyBytes
	}
	if len(reply) != size || numberAt(reply, 0) != sequence {
		return errors.New("the script's reply does not match the request")
	}
	serverNow, records := numberAt(reply, 8)*micro, reply[replyHeaderBytes:]
	firstKey := 2 // Lua counts from 1, and the reply's key is the first.
	for _, c := range r.calls {
		c.serverNow, c.reply, records = serverNow, records[:c.replyBytes], records[c.replyBytes:]
		c.firstKey, firstKey = firstKey, firstKey+len(c.keys)
	}
	return nil
}
