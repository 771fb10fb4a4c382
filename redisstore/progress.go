package redisstore

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file notices the steps of opening a connection. Each takes a round trip, and shows that the
// server is there. Only a hook on the client sees them.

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
		if isFirstSight(c) {
			c.OnNewNode(hookOnce)
		}
	}
}

func hookOnce(client *redis.Client) {
	if isFirstSight(client) {
		client.AddHook(progressHook{})
	}
}

// seen holds weak pointers to clients, so that any number of stores can be made on one.
var seen sync.Map

func isFirstSight[T any](client *T) bool {
	key := weak.Make(client)
	_, wasSeen := seen.LoadOrStore(key, nil)
	if !wasSeen {
		runtime.AddCleanup(client, func(key weak.Pointer[T]) { seen.Delete(key) }, key)
	}
	return !wasSeen
}

// progressHook does nothing to commands that are not sent for a batch.
type progressHook struct{}

func (progressHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (progressHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return noteStep(ctx, cmd, func() error { return next(ctx, cmd) })
	}
}

func (progressHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if len(cmds) == 0 {
			return next(ctx, cmds)
		}
		return noteStep(ctx, cmds[0], func() error { return next(ctx, cmds) })
	}
}

// noteStep runs send, which sends cmd. The start of a greeting shows that the dial has succeeded.
func noteStep(ctx context.Context, cmd redis.Cmder, send func() error) error {
	b, isOurs := ctx.Value(progressKey{}).(*remote.Batch)
	if !isOurs || cmd.Name() == "evalsha" || cmd.Name() == "eval" {
		return send()
	}
	if cmd.Name() == "hello" {
		b.NoteContact()
	}
	err := send()
	if _, isAnswer := errors.AsType[redis.Error](err); err == nil || isAnswer {
		b.NoteProgress()
	}
	return err
}
