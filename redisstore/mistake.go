package redisstore

import (
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file tells a mistake in the set-up from an outage.

// explain returns err, as a remote.Mistake if retrying cannot fix it.
func (d *driver) explain(err error) error {
	if errors.Is(err, redis.ErrClosed) {
		return fmt.Errorf("%w: %w", remote.ErrClosed, err)
	}
	// A server that does not know a command repeats its arguments, and those of AUTH are the password.
	if text, _, hasArgs := strings.Cut(err.Error(), ", with args beginning with"); hasArgs {
		err = errors.New(text)
	}
	says := func(phrase string) bool { return strings.Contains(err.Error(), phrase) }
	var fix string
	switch {
	case says("without any password configured") || says("unknown command 'auth'") || says("unknown command `auth`"):
		fix = "the server takes no password, so give the client none"
	case redis.IsAuthError(err):
		fix = "give the client the Username and Password of a Redis user"
	// A script words the refusal of a command in several ways, by the server's version.
	case redis.IsPermissionError(err) || says("NOPERM") || says("ACL failure") || says("user executing the script"):
		fix = fmt.Sprintf("give the Redis user +@read +@write +@scripting +@connection, and the keys ~%s*", d.prefix)
		if _, isCluster := d.client.(*redis.ClusterClient); isCluster {
			fix += ", and for a cluster +cluster|slots"
		}
	case isRedirect(err):
		fix = "the server is one node of a cluster, so use redis.NewClusterClient"
	case says("cluster support disabled"):
		fix = "the server is no cluster, so use redis.NewClient"
	case says("DB index is out of range") || says("SELECT is not allowed"):
		fix = "give the client a DB that the server has"
	case says("unknown command"):
		fix = "the server must run Lua scripts, so allow EVAL and EVALSHA, and do not point the client at a Sentinel"
	default:
		return err
	}
	return &remote.Mistake{Cause: err, Fix: fix}
}

func isRedirect(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask
}

// spansSlots reports whether a server or a proxy has refused a script because of its keys' slots.
func spansSlots(err error) bool {
	return redis.HasErrorPrefix(err, "CROSSSLOT") || strings.Contains(err.Error(), "same slot")
}
