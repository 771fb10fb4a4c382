package redistest

// This file puts a link that can fail between a client and a server.

import (
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

// Link is a link to a Redis server. The replies that it can lose are those of scripts.
type Link struct {
	*testutil.Link
	t testutil.TB
}

// Link returns a new link to the server.
func (s *Server) Link(t testutil.TB) *Link { return &Link{testutil.NewLink(t, s.Addr, "\r\neval"), t} }

// Client returns a new client with go-redis's defaults, which is closed with the test.
func (l *Link) Client() *redis.Client { return l.client(&redis.Options{Addr: l.Addr}) }

// ClientWithoutRetries returns a client that never sends a command again by itself.
func (l *Link) ClientWithoutRetries() *redis.Client {
	return l.client(&redis.Options{Addr: l.Addr, MaxRetries: -1})
}

func (l *Link) client(options *redis.Options) *redis.Client {
	client := redis.NewClient(options)
	l.t.Cleanup(func() { client.Close() })
	return client
}
