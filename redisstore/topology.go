package redisstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file knows which server of a cluster or a ring has which tag, so that one server's outage leaves
// the others' keys in Redis.

// relearnEvery is how often a busy store asks a cluster's client which server has which tag.
const relearnEvery = 5 * time.Second

type topology struct {
	// nodes is nil until they are known. A cluster's client still routes the commands, so there a stale
	// table only puts a call in the wrong batch.
	nodes     atomic.Pointer[[tagCount]*redis.Client]
	learnedAt atomic.Pointer[time.Time]
	learning  sync.Mutex
}

func (d *driver) Node(tag int) string {
	if nodes := d.nodes.Load(); nodes != nil {
		return nodes[tag].Options().Addr
	}
	return ""
}

// learnRing notes a ring's shards before its heartbeat can drop one, and before the first call needs a lane.
func (d *driver) learnRing() {
	if ring, isRing := d.client.(*redis.Ring); isRing {
		_ = d.learn(ring.GetShardClientForKey) // The first call tries again, and reports the error.
	}
}

// clientFor returns the client to send to. For a ring that is a shard's own: the ring would move
// the keys of a shard that is down to another, where their counts start from nothing.
func (d *driver) clientFor(tag int) (redis.UniversalClient, error) {
	ring, isRing := d.client.(*redis.Ring)
	if !isRing {
		return d.client, nil
	}
	nodes := d.nodes.Load()
	chosen, err := ring.GetShardClientForKey(d.taggedKey(tag, "", ""))
	if nodes == nil || err == nil && chosen != nodes[tag] && usesAll(ring, nodes) {
		if err := d.learn(ring.GetShardClientForKey); err != nil {
			return nil, d.explain(err)
		}
	}
	return d.nodes.Load()[tag], nil
}

// route returns the client for one run of a batch that is sent with client.
func (d *driver) route(client redis.UniversalClient, tag int) redis.UniversalClient {
	if _, isRing := d.client.(*redis.Ring); isRing {
		if shard, err := d.clientFor(tag); err == nil {
			return shard
		}
	}
	return client
}

// usesAll reports whether the ring gives keys to all of nodes, so that no key has moved because of an
// outage. A shard that is back counts as up a while before it gets its keys again.
func usesAll(ring *redis.Ring, nodes *[tagCount]*redis.Client) bool {
	up := ring.GetShardClients()
	return ring.Len() == len(up) && !slices.ContainsFunc(nodes[:], func(node *redis.Client) bool { return !slices.Contains(up, node) })
}

// hasLeftRing reports whether err is that of a shard that SetAddrs has closed, and whose keys other
// shards have now.
func (d *driver) hasLeftRing(err error) bool {
	ring, isRing := d.client.(*redis.Ring)
	return isRing && errors.Is(err, redis.ErrClosed) && d.learn(ring.GetShardClientForKey) == nil
}

// keepUp brings a cluster's table up to date if that is due, after a send that has ended with failure.
// It returns the error that the send is to return.
func (d *driver) keepUp(failure error) error {
	switch client := d.client.(type) {
	case *redis.ClusterClient:
		if d.isDue() || failure != nil {
			go d.learnCluster(client, failure != nil)
		}
	case *redis.Ring:
		if errors.Is(failure, remote.ErrClosed) { // A closed shard is replaced. Only a closed ring is final.
			if _, err := client.GetShardClientForKey(d.prefix); !errors.Is(err, redis.ErrClosed) {
				return errors.New("a shard has been taken out of the ring, and no other is up")
			}
		}
	}
	return failure
}

// isDue reports whether the cluster's table is old. Only one caller is told so, and must update it.
func (d *driver) isDue() bool {
	at := d.learnedAt.Load()
	return (at == nil || time.Since(*at) > relearnEvery) && d.learnedAt.CompareAndSwap(at, new(time.Now()))
}

func (d *driver) learnCluster(cluster *redis.ClusterClient, mayHaveChanged bool) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if mayHaveChanged {
		cluster.ReloadState(ctx)
	}
	// After an error the old table will do.
	_ = d.learn(func(key string) (*redis.Client, error) { return cluster.MasterForKey(ctx, key) })
}

func (d *driver) learn(nodeOf func(key string) (*redis.Client, error)) (err error) {
	d.learning.Lock()
	defer d.learning.Unlock()
	nodes, hooked := new([tagCount]*redis.Client), make(map[*redis.Client]bool)
	for tag := range nodes {
		if nodes[tag], err = nodeOf(d.taggedKey(tag, "", "")); err != nil {
			return err
		}
		if !hooked[nodes[tag]] {
			hooked[nodes[tag]] = true
			hookOnce(nodes[tag])
		}
	}
	d.nodes.Store(nodes)
	return nil
}

// tagsToCheck returns a tag of each server.
func (d *driver) tagsToCheck() []int {
	if cluster, isCluster := d.client.(*redis.ClusterClient); isCluster {
		d.learnCluster(cluster, false)
	} else if d.isPlain() { // If its one server is a node of a larger cluster, one of these is another's.
		return []int{1, 2, 3, 4, 5, 6, 7, 8}
	}
	tags := make(map[string]int)
	for tag := range tagCount {
		tags[d.Node(tag)] = tag
	}
	return slices.Collect(maps.Values(tags))
}
