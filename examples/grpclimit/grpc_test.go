package grpclimit_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/grpclimit"
	"github.com/ratelimit/ratelimit/ratelimittest"
)

// serve returns a function that makes one call, on a new connection, to a server limited by lim.
func serve(t *testing.T, lim ratelimit.Limiter) func() *status.Status {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.UnaryInterceptor(grpclimit.Unary(lim)))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return func() *status.Status {
		conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(),
			grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)
		defer conn.Close()
		_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		return status.Convert(err)
	}
}

func TestUnaryRefusesWithTheWait(t *testing.T) {
	clock := ratelimittest.NewClock(time.Unix(0, 0))
	lim, err := ratelimit.NewTokenBucket(1, time.Minute, ratelimit.WithClock(clock))
	require.NoError(t, err)
	call := serve(t, lim)
	assert.Equal(t, codes.OK, call().Code())

	refused := call()
	assert.Equal(t, codes.ResourceExhausted, refused.Code())
	require.Len(t, refused.Details(), 1)
	assert.Equal(t, time.Minute, refused.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())

	require.NoError(t, lim.Reset(t.Context(), "127.0.0.1"))
	assert.Equal(t, codes.OK, call().Code())
}

func TestUnaryGivesNoWaitForNever(t *testing.T) {
	lim, err := ratelimit.NewTokenBucket(0, time.Minute)
	require.NoError(t, err)
	refused := serve(t, lim)()
	assert.Equal(t, codes.ResourceExhausted, refused.Code())
	assert.Empty(t, refused.Details())
}

func TestUnaryReleasesACallInFlight(t *testing.T) {
	lim, err := ratelimit.NewInFlight(1)
	require.NoError(t, err)
	call := serve(t, lim)
	assert.Equal(t, []codes.Code{codes.OK, codes.OK}, []codes.Code{call().Code(), call().Code()})
}

func TestUnaryFailsClosed(t *testing.T) {
	assert.Equal(t, codes.Unavailable, serve(t, nil)().Code())
}
