package redistest

import (
	"context"
	"net"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

// This file starts clusters and Sentinel set-ups.

// StartCluster starts three primaries that share the slots, and returns them with a client.
func StartCluster(t testutil.TB) ([]*Server, *redis.ClusterClient) {
	t.Helper()
	servers := startNodes(t, 3)
	var addrs []string
	for _, s := range servers {
		addrs = append(addrs, s.Addr)
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	t.Cleanup(func() { client.Close() })
	return servers, client
}

// StartClusterOfOne starts a server in cluster mode that has all slots. To a plain client it looks like
// a managed cluster behind one address.
func StartClusterOfOne(t testutil.TB) *Server {
	t.Helper()
	return startNodes(t, 1)[0]
}

func startNodes(t testutil.TB, nodes int) (servers []*Server) {
	t.Helper()
	const slots = 16384
	ctx := context.Background()
	for i := range nodes {
		s := start(t, freeNodePort(t), nil, []string{"cluster-enabled yes", "cluster-require-full-coverage no", `save ""`})
		servers = append(servers, s)
		err := s.Admin.ClusterAddSlotsRange(ctx, i*slots/nodes, (i+1)*slots/nodes-1).Err()
		if i > 0 && err == nil {
			host, port, _ := net.SplitHostPort(servers[0].Addr)
			err = s.Admin.ClusterMeet(ctx, host, port).Err()
		}
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
	for _, s := range servers {
		testutil.Await(t, "the cluster to form", func() bool {
			info := s.Admin.ClusterInfo(ctx).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		})
	}
	return servers
}

// freeNodePort returns a port whose cluster bus port is free too, and below the ephemeral range.
// Before Redis 7 that one cannot be chosen.
func freeNodePort(t testutil.TB) string {
	t.Helper()
	const busOffset, firstEphemeral = 10000, 32768
	for range 100 {
		port, _ := strconv.Atoi(testutil.FreePort(t))
		if bus := port + busOffset; bus < firstEphemeral {
			if l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(bus)); err == nil && l.Close() == nil {
				return strconv.Itoa(port)
			}
		}
	}
	t.Fatalf("found no free pair of ports")
	return ""
}

// StartSentinel starts a primary, its replica and a Sentinel, and returns a client that follows it.
func StartSentinel(t testutil.TB) (primary, replica *Server, client *redis.Client) {
	t.Helper()
	ctx := context.Background()
	primary = Start(t, "repl-diskless-sync-delay 0")
	hostPort := strings.Replace(primary.Addr, ":", " ", 1)
	replica = Start(t, "replicaof "+hostPort)
	testutil.Await(t, "the replica to sync", func() bool {
		return strings.Contains(replica.Admin.Info(ctx, "replication").Val(), "master_link_status:up")
	})
	sentinel := start(t, testutil.FreePort(t), []string{"--sentinel"}, []string{
		"sentinel monitor main " + hostPort + " 1",
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 3000",
	})
	watcher := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr})
	defer watcher.Close()
	testutil.Await(t, "Sentinel to see the replica", func() bool {
		replicas := watcher.Replicas(ctx, "main").Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
	client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	t.Cleanup(func() { client.Close() })
	return primary, replica, client
}
