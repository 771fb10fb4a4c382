package redisstore

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/remote"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file sends batches to Redis.

// driver is a remote.Driver. Its shards are the hash tags, or else there is only shard 0.
type driver struct {
	client  redis.UniversalClient
	prefix  string
	invalid error // what is wrong with the options

	// These are learned from the server's replies, and stay set.
	isSharded, hasNoTime, hasNoStruct, hasLongLog atomic.Bool
	topology

	brief atomic.Pointer[brief]
}

func (d *driver) start() {
	d.isSharded.Store(!d.isPlain())
	reportProgress(d.client)
	d.learnRing()
}

func (d *driver) Bind(spec *store.Spec) (any, error) {
	return limitSuffix(spec.ID), d.invalid
}

func (*driver) Tick() time.Duration { return time.Microsecond }

func (d *driver) IsSharded() bool { return d.isSharded.Load() }

func (d *driver) Shard(key *remote.Digest) int {
	if !d.IsSharded() {
		return 0
	}
	return tagOf(key)
}

func (d *driver) CanBeBrief() bool { return d.isPlain() }

// isPlain reports whether the client talks to one address.
func (d *driver) isPlain() bool {
	_, isPlain := d.client.(*redis.Client)
	return isPlain
}

// brief is a client and a context that both give up after a short time.
type brief struct {
	client *redis.Client // It shares the connections, and has a short timeout.
	ctx    context.Context
	useBy  time.Time
}

// briefly returns a context and a client that give up within limit, and not before half of it. Many
// sends share the context, as a timer for each would wake a second thread.
func (d *driver) briefly(limit time.Duration) (context.Context, *redis.Client) {
	b := d.brief.Load()
	if b == nil || time.Until(b.useBy) < 0 {
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(limit, cancel)
		b = &brief{d.client.(*redis.Client).WithTimeout(limit), ctx, time.Now().Add(limit / 2)}
		d.brief.Store(b)
	}
	return b.ctx, b.client
}

// run is the calls of a batch that have one tag, and so one script.
type run struct {
	tag   int
	calls []int // their places in the batch
	// sendsSource is set once the server has turned out not to have the script.
	sendsSource bool
	cmd         *redis.Cmd
}

func (d *driver) Send(ctx context.Context, b *remote.Batch) error {
	runs := runsOf(b)
	client, err := d.clientFor(runs[0].tag)
	if err != nil {
		return err
	}
	if b.Brief > 0 {
		ctx, client = d.briefly(b.Brief)
	} else {
		ctx = withProgress(ctx, b)
	}
	const firstPause, longestPause = 2 * time.Millisecond, 16 * time.Millisecond
	for pause := firstPause; len(runs) > 0 && err == nil; pause = min(2*pause, longestPause) {
		d.exchange(ctx, client, b, runs)
		runs, err = d.takeReplies(ctx, b, runs, pause)
	}
	return d.keepUp(err)
}

func runsOf(b *remote.Batch) []run {
	places := make([]int, len(b.Calls))
	for i := range places {
		places[i] = i
	}
	if len(places) == 0 {
		return []run{{tag: b.TrialShard}}
	}
	slices.SortStableFunc(places, func(i, j int) int { return cmp.Compare(b.Calls[i].Shard, b.Calls[j].Shard) })
	var runs []run
	for len(places) > 0 {
		n, tag := 1, b.Calls[places[0]].Shard
		for n < len(places) && b.Calls[places[n]].Shard == tag {
			n++
		}
		runs, places = append(runs, run{tag: tag, calls: places[:n]}), places[n:]
	}
	return runs
}

// exchange sends the runs in one round trip for each server. Each command keeps its own error.
func (d *driver) exchange(ctx context.Context, client redis.UniversalClient, b *remote.Batch, runs []run) {
	for i := range runs {
		runs[i].cmd = redis.NewCmd(ctx, d.encode(b, &runs[i])...)
	}
	if len(runs) == 1 {
		_ = d.route(client, runs[0].tag).Process(ctx, runs[0].cmd)
		return
	}
	pipes := make(map[redis.UniversalClient]redis.Pipeliner, 1)
	for _, r := range runs {
		to := d.route(client, r.tag)
		if pipes[to] == nil {
			pipes[to] = to.Pipeline()
		}
		_ = pipes[to].Process(ctx, r.cmd)
	}
	for _, pipe := range pipes {
		_, _ = pipe.Exec(ctx)
	}
}

// takeReplies decodes what has been answered, and returns the runs that are worth sending again.
// If that is because of trouble that may pass, it first pauses.
func (d *driver) takeReplies(ctx context.Context, b *remote.Batch, runs []run, pause time.Duration) (again []run, _ error) {
	mustPause := false
	for _, r := range runs {
		reply, err := r.cmd.Text()
		switch {
		case err == nil:
			if err := decode(b, r.calls, reply); err != nil {
				return nil, err
			}
			d.noteLongLogs(b, r.calls)
			continue
		case ctx.Err() != nil:
			return nil, err
		case spansSlots(err) && !b.IsTrial: // It is a cluster behind one address.
			d.isSharded.Store(true)
			turnAway(b, r.calls)
			continue
		case redis.HasErrorPrefix(err, "NOSCRIPT") && !r.sendsSource: // after a restart, a failover or a flush
			r.sendsSource = true
			b.NoteProgress()
		case redis.HasErrorPrefix(err, "NOTIME"):
			d.hasNoTime.Store(true)
			b.NoteProgress()
		case lacksStruct(err):
			d.hasNoStruct.Store(true)
			b.NoteProgress()
		case d.isTransient(err) || d.hasLeftRing(err) || mayBeBackSoon(err) && !b.IsTrial && !b.OnlyIfRun && b.Brief == 0:
			b.NoteTrouble(err)
			mustPause = true
		default:
			return nil, d.explain(err)
		}
		again = append(again, r)
	}
	if mustPause {
		time.Sleep(pause)
	}
	return again, nil
}

// isTransient reports whether err may come from a healthy server: a slot is on the move, or one of
// the client's own timeouts has run out, which it also does when this process is busy.
func (d *driver) isTransient(err error) bool {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() || errors.Is(err, redis.ErrPoolTimeout) {
		return true
	}
	_, isCluster := d.client.(*redis.ClusterClient)
	return isCluster && isRedirect(err) || redis.IsTryAgainError(err)
}

// mayBeBackSoon reports whether err is that of a lost connection or a restart. Whether that is an outage
// is for the timeout to say.
func mayBeBackSoon(err error) bool {
	_, isNetwork := errors.AsType[net.Error](err)
	return isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || redis.IsLoadingError(err)
}
