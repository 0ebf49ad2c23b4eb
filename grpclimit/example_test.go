package grpclimit_test

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/grpclimit"
)

// try serves on loopback, makes n calls, and prints the error of the last.
func try(server *grpc.Server, n int, opts ...grpc.DialOption) {
	ctx := context.Background()
	listener := sluice.Must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	opts = append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	conn := sluice.Must(grpc.NewClient("passthrough:///"+listener.Addr().String(), opts...))
	defer func() { _ = conn.Close() }()
	var err error
	for range n {
		_, err = healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})
	}
	fmt.Println(err)
}

func newStore(limit int64, per time.Duration) sluice.Store {
	return sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.TokenBucket{Limit: limit, Per: per})))
}

func Example() {
	rule := sluice.TokenBucket{Limit: 10, Per: time.Minute}
	store := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](rule)))
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(grpclimit.UnaryServerInterceptor(store)),
		grpc.ChainStreamInterceptor(grpclimit.StreamServerInterceptor(store)))

	try(server, 11)
	// Output: rpc error: code = ResourceExhausted desc = rate limit exceeded
}

func ExampleNew() {
	plans, addresses, messages := newStore(100, time.Hour), newStore(2, time.Hour), newStore(1000, time.Second)

	byAddress := sluice.Must(grpclimit.New(addresses,
		grpclimit.WithMessageLimit(messages, grpclimit.ByAddress())))
	byPlan := sluice.Must(grpclimit.New(plans,
		grpclimit.WithKey(grpclimit.ByMetadata("x-api-key"))))
	server := grpc.NewServer(append(byAddress.ServerOptions(), byPlan.ServerOptions()...)...)

	try(server, 3)
	// Output: rpc error: code = ResourceExhausted desc = rate limit exceeded
}

func ExampleWithRefusalHandler() {
	store := newStore(1, time.Hour)

	limiter := sluice.Must(grpclimit.New(store,
		grpclimit.WithRefusalHandler(func(_ context.Context, method string, d sluice.Decision) error {
			return status.Errorf(codes.ResourceExhausted, "%s is over %v", method, d.Rule)
		})))

	try(grpc.NewServer(limiter.ServerOptions()...), 2)
	// Output: rpc error: code = ResourceExhausted desc = /grpc.health.v1.Health/Check is over token-bucket 1/h
}

func ExampleWithReceipts() {
	ctx := context.Background()
	generate := func(any) (response any, used int64) { return "text", 300 }

	tokens := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingWindow{Limit: 10_000, Per: time.Hour})))
	limiter := sluice.Must(grpclimit.New(tokens,
		grpclimit.WithCost(func(context.Context, string) int64 { return 4000 }), // the most that a call can use
		grpclimit.WithReceipts()))
	handler := func(ctx context.Context, request any) (any, error) {
		response, used := generate(request)
		return response, grpclimit.Receipts(ctx)[0].Settle(ctx, used)
	}

	for range 3 { // unsettled, the third would be refused
		fmt.Println(limiter.Unary(ctx, nil, &grpc.UnaryServerInfo{}, handler))
	}
	// Output:
	// text <nil>
	// text <nil>
	// text <nil>
}

func Example_retry() {
	server := grpc.NewServer(grpc.UnaryInterceptor(grpclimit.UnaryServerInterceptor(newStore(1, 50*time.Millisecond))))

	retry := grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
		"maxAttempts": 3, "initialBackoff": "0.1s", "maxBackoff": "1s", "backoffMultiplier": 2,
		"retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`)

	try(server, 3, retry)
	// Output: <nil>
}
