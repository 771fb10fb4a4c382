// Package grpclimit limits a gRPC server. Copy it into your program.
package grpclimit

import (
	"context"
	"net/netip"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
)

// Unary charges lim one unit for each call, keyed by the peer's address. To use a leaky bucket, wrap it in
// ratelimit.NewQueue, which waits for its delay.
func Unary(lim ratelimit.Limiter) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		call, err := ratelimit.Reserve(ctx, lim, peerKey(ctx), 1)
		if err != nil {
			return nil, status.Error(codes.Unavailable, "the rate limit could not be checked")
		}
		if !call.Allowed {
			return nil, refusal(call.RetryAfter)
		}
		defer func() { _ = call.Settle(ctx, 1) }() // This frees the unit of a concurrency limit.
		return next(ctx, req)
	}
}

func peerKey(ctx context.Context) string {
	var addr netip.AddrPort // Peers that have no address share one key.
	if p, ok := peer.FromContext(ctx); ok {
		addr, _ = netip.ParseAddrPort(p.Addr.String())
	}
	return ratelimit.ClientIP{}.Key(addr.Addr())
}

func refusal(wait time.Duration) error {
	s := status.New(codes.ResourceExhausted, "too many requests")
	detailed, err := s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	if err != nil || wait == ratelimit.Never {
		return s.Err()
	}
	return detailed.Err()
}
