package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/store"
)

// relearnEvery is how often a busy store asks the cluster client which node has which tag.
const relearnEvery = 5 * time.Second

// router gives each node of a cluster a lane, so that one node's outage leaves the others' keys in
// Redis. The client still routes the commands: a stale table only puts a call in the wrong lane.
type router struct {
	store   *Store
	first   *lane           // for every call, unless the nodes are known
	groups  *[tagCount]byte // an address for each tag; nil if one script can reach all keys
	cluster *redis.ClusterClient
	lanes   atomic.Pointer[[tagCount]*lane]

	learning sync.Mutex
	learned  time.Time
	byNode   map[string]*lane

	mu   sync.Mutex
	down map[*lane]bool
}

func (r *router) init(s *Store) {
	r.store, r.first, r.down = s, &lane{store: s}, make(map[*lane]bool)
	if _, single := s.client.(*redis.Client); !single {
		r.groups = new([tagCount]byte)
	}
	r.cluster, _ = s.client.(*redis.ClusterClient)
}

func (r *router) groupOf(key string) any {
	if r.groups == nil {
		return r
	}
	who := callerOf(key)
	return &r.groups[who.tag()]
}

// do runs c. Its error is ctx's own, or wraps ratelimit.ErrUnavailable.
func (r *router) do(ctx context.Context, c *call) error { return r.laneOf(c).do(ctx, c) }

func (r *router) laneOf(c *call) *lane {
	if r.groups == nil {
		c.tag = 0
	}
	if lanes := r.lanes.Load(); lanes != nil {
		return lanes[c.tag]
	}
	return r.first
}

// learn brings the table of lanes up to date, if that is due. It can block, so senders call it.
func (r *router) learn(afterFailure bool) {
	if r.cluster == nil || !r.learning.TryLock() {
		return
	}
	defer r.learning.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), r.store.timeout)
	defer cancel()
	if afterFailure {
		r.cluster.ReloadState(ctx)
	} else if time.Since(r.learned) < relearnEvery {
		return
	}
	r.learned = time.Now()
	lanes, byNode := new([tagCount]*lane), make(map[string]*lane)
	for tag := range lanes {
		node, err := r.cluster.MasterForKey(ctx, r.store.replyKey(tag, ""))
		if err != nil {
			return
		}
		addr := node.Options().Addr
		if byNode[addr] == nil {
			if byNode[addr] = r.byNode[addr]; byNode[addr] == nil {
				byNode[addr] = &lane{store: r.store}
			}
		}
		lanes[tag] = byNode[addr]
	}
	r.lanes.Store(lanes)
	r.first.retire()
	for addr, old := range r.byNode {
		if byNode[addr] == nil {
			old.retire()
		}
	}
	r.byNode = byNode
}

// report notes that l is down for cause, or up if that is nil. It logs when the first lane goes
// down, and when the last is back.
func (r *router) report(l *lane, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wasDown := len(r.down) > 0
	if delete(r.down, l); cause != nil {
		r.down[l] = true
	}
	if isDown := len(r.down) > 0; isDown && !wasDown {
		mode := [...]string{FallBack: "limiting in local memory", FailOpen: "admitting all", FailClosed: "refusing all"}
		store.Logger(r.store.logger.Load()).Warn("ratelimit: Redis is unavailable", "meanwhile", mode[r.store.outage], "error", cause)
	} else if wasDown && !isDown {
		store.Logger(r.store.logger.Load()).Info("ratelimit: Redis is back")
	}
}

func (r *router) anyDown() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.down) > 0
}
