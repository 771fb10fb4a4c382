package redisstore

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file notices the steps of opening a connection, and the answers to the application's own commands.
// Both show that the server is there while a batch waits. Only a hook on the client sees them.

type progressKey struct{}

func withProgress(ctx context.Context, b *remote.Batch) context.Context {
	return context.WithValue(ctx, progressKey{}, b)
}

// reportProgress hooks the clients that hold the connections of client.
func reportProgress(client redis.UniversalClient) {
	switch c := client.(type) {
	case *redis.Client:
		hookOnce(c)
	case *redis.ClusterClient:
		if _, isFirst := answersOf(c); isFirst {
			c.OnNewNode(hookOnce)
		}
	}
}

func hookOnce(client *redis.Client) {
	if answers, isFirst := answersOf(client); isFirst {
		client.AddHook(progressHook{answers})
	}
}

// seen holds weak pointers to clients, so that any number of stores can be made on one.
var seen sync.Map

// answersOf returns the count of the answers that client has got, and whether it is new to this package.
func answersOf[T any](client *T) (_ *atomic.Int64, isFirst bool) {
	key := weak.Make(client)
	answers, wasSeen := seen.LoadOrStore(key, new(atomic.Int64))
	if !wasSeen {
		runtime.AddCleanup(client, func(key weak.Pointer[T]) { seen.Delete(key) }, key)
	}
	return answers.(*atomic.Int64), !wasSeen
}

func (d *driver) Turnover(tag int) int64 {
	client, _ := d.client.(*redis.Client)
	if nodes := d.nodes.Load(); nodes != nil {
		client = nodes[tag]
	}
	if client == nil || client.PoolStats().PendingRequests == 0 {
		return 0
	}
	answers, _ := answersOf(client)
	return answers.Load()
}

// progressHook changes no command.
type progressHook struct{ answers *atomic.Int64 }

func (progressHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h progressHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.noteStep(ctx, cmd, func() error { return next(ctx, cmd) })
	}
}

func (h progressHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if len(cmds) == 0 {
			return next(ctx, cmds)
		}
		return h.noteStep(ctx, cmds[0], func() error { return next(ctx, cmds) })
	}
}

// noteStep runs send, which sends cmd. The start of a greeting shows that the dial has succeeded.
func (h progressHook) noteStep(ctx context.Context, cmd redis.Cmder, send func() error) error {
	b, isOurs := ctx.Value(progressKey{}).(*remote.Batch)
	isStep := isOurs && cmd.Name() != "evalsha" && cmd.Name() != "eval"
	if isStep && cmd.Name() == "hello" {
		b.NoteContact()
	}
	err := send()
	switch _, isRedisError := errors.AsType[redis.Error](err); {
	case err != nil && !isRedisError:
	case isStep:
		b.NoteProgress()
	default:
		h.answers.Add(1)
	}
	return err
}
