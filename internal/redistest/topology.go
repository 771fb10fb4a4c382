package redistest

import (
	"context"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
)

// StartCluster starts three primaries that share the slots, and returns them with a client.
func StartCluster(t TB) ([]*Server, *redis.ClusterClient) {
	t.Helper()
	const nodes, slots = 3, 16384
	ctx := context.Background()
	var servers []*Server
	var addrs []string
	var firstBus string
	for i := range nodes {
		bus := freePort(t)
		s := Start(t, "cluster-enabled yes", "cluster-port "+bus, "cluster-require-full-coverage no")
		servers, addrs = append(servers, s), append(addrs, s.Addr)
		err := s.Admin.Do(ctx, "cluster", "addslotsrange", i*slots/nodes, (i+1)*slots/nodes-1).Err()
		if i == 0 {
			firstBus = bus
		} else if err == nil {
			host, port, _ := net.SplitHostPort(addrs[0])
			err = s.Admin.Do(ctx, "cluster", "meet", host, port, firstBus).Err()
		}
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
	for _, s := range servers {
		Await(t, "the cluster to form", func() bool {
			info := s.Admin.ClusterInfo(ctx).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		})
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	t.Cleanup(func() { client.Close() })
	return servers, client
}

// StartSentinel starts a primary, its replica and a Sentinel, and returns a client that follows it.
func StartSentinel(t TB) (primary, replica *Server, client *redis.Client) {
	t.Helper()
	ctx := context.Background()
	primary = Start(t, "repl-diskless-sync-delay 0")
	hostPort := strings.Replace(primary.Addr, ":", " ", 1)
	replica = Start(t, "replicaof "+hostPort)
	Await(t, "the replica to sync", func() bool {
		return strings.Contains(replica.Admin.Info(ctx, "replication").Val(), "master_link_status:up")
	})
	sentinel := start(t, []string{"--sentinel"}, []string{
		"sentinel monitor main " + hostPort + " 1",
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 3000",
	})
	watcher := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr})
	defer watcher.Close()
	Await(t, "Sentinel to see the replica", func() bool {
		replicas := watcher.Replicas(ctx, "main").Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
	client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	t.Cleanup(func() { client.Close() })
	return primary, replica, client
}
