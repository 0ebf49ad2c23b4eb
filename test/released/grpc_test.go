package released

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/grpclimit"
)

// startHealthServer serves gRPC's health service in memory, and returns its client.
func startHealthServer(t *testing.T, opts ...grpc.ServerOption) healthpb.HealthClient {
	t.Helper()
	listener, server := bufconn.Listen(1<<16), grpc.NewServer(opts...)
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }() // It fails only when the server is stopped.
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	require.NoError(t, err)
	closeAtEnd(t, conn)
	return healthpb.NewHealthClient(conn)
}

// watch opens a stream, and returns the status of its first reply.
func watch(t *testing.T, client healthpb.HealthClient) codes.Code {
	t.Helper()
	stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
	require.NoError(t, err)
	_, err = stream.Recv()
	return status.Code(err)
}

// intercept hands a call to the interceptor, without a server. It carries all the metadata that a test here reads.
func intercept(t *testing.T, interceptor grpc.UnaryServerInterceptor, from string) codes.Code {
	t.Helper()
	var address net.Addr = &net.UnixAddr{Name: from, Net: "unix"}
	if addrPort, err := netip.ParseAddrPort(from); err == nil {
		address = net.TCPAddrFromAddrPort(addrPort)
	}
	ctx := metadata.NewIncomingContext(peer.NewContext(t.Context(), &peer.Peer{Addr: address}),
		metadata.Pairs("x-api-key", "sk_live_1", "x-forwarded-for", "192.0.2.99, 198.51.100.7"))
	_, err := interceptor(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/shop.Cart/Add"},
		func(context.Context, any) (any, error) { return "reply", nil })
	return status.Code(err)
}

func threeCodes(t *testing.T, interceptor grpc.UnaryServerInterceptor) (got []codes.Code) {
	t.Helper()
	for range 3 {
		got = append(got, intercept(t, interceptor, testPeer))
	}
	return got
}

func TestGRPCReplies(t *testing.T) {
	inBubble(t, "the interceptors", func(t *testing.T) {
		store := newStore(sluice.TokenBucket{Limit: 2, Per: time.Minute})
		client := startHealthServer(t,
			grpc.ChainUnaryInterceptor(grpclimit.UnaryServerInterceptor(store)),
			grpc.ChainStreamInterceptor(grpclimit.StreamServerInterceptor(store)))
		_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{})
		require.NoError(t, err)
		assert.Equal(t, codes.OK, watch(t, client))
		assert.Equal(t, codes.ResourceExhausted, watch(t, client))

		var trailer metadata.MD
		_, err = client.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		assert.Equal(t, []string{"30000"}, trailer.Get("grpc-retry-pushback-ms"))
		details := status.Convert(err).Details()
		require.Len(t, details, 1)
		assert.Equal(t, 30*time.Second, details[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
	})

	t.Run("New, ServerOptions and WithMessageLimit", func(t *testing.T) {
		limiter := sluice.Must(grpclimit.New(perHour(9), grpclimit.WithMessageLimit(perHour(1), grpclimit.ByPeer())))
		client := startHealthServer(t, limiter.ServerOptions()...)
		assert.Equal(t, codes.OK, watch(t, client))
		assert.Equal(t, codes.ResourceExhausted, watch(t, client))

		_, err := grpclimit.New(nil)
		assert.Error(t, err)
	})
}

func TestGRPCKeys(t *testing.T) {
	value := func(text string) grpclimit.Key {
		return grpclimit.ByFunc(func(context.Context, string) string { return text })
	}
	for name, c := range map[string]struct {
		option     grpclimit.Option
		peer, want string
	}{
		"ByPeer":                {grpclimit.WithKey(grpclimit.ByPeer()), "[2001:db8:1:2::9]:80", "2001:db8:1:2::/64"},
		"ByMethod":              {grpclimit.WithKey(grpclimit.ByMethod()), testPeer, "/shop.Cart/Add"},
		"ByMetadata":            {grpclimit.WithKey(grpclimit.ByMetadata("x-api-key")), testPeer, "sk_live_1"},
		"missing metadata":      {grpclimit.WithKey(grpclimit.ByMetadata("x-absent")), testPeer, "203.0.113.1"},
		"Join":                  {grpclimit.WithKey(grpclimit.Join(value("aa"), value("b"))), testPeer, "~2:aa~1:b"},
		"Global":                {grpclimit.WithKey(grpclimit.Global()), testPeer, "~global"},
		"WithIPv4Prefix":        {grpclimit.WithIPv4Prefix(24), "192.0.2.1:80", "192.0.2.0/24"},
		"WithIPv6Prefix":        {grpclimit.WithIPv6Prefix(48), "[2001:db8:1:2::9]:80", "2001:db8:1::/48"},
		"WithNAT64Prefixes":     {grpclimit.WithNAT64Prefixes(netip.MustParsePrefix("2001:db8::/96")), "[2001:db8::c000:201]:80", "192.0.2.1"},
		"WithTrustedProxies":    {grpclimit.WithTrustedProxies(testPeerNetwork), testPeer, "198.51.100.7"},
		"WithTrustedUnixSocket": {grpclimit.WithTrustedUnixSocket(), "@", "198.51.100.7"},
	} {
		registry := sluice.Must(sluice.NewRegistry(always(tenADay)))
		intercept(t, grpclimit.UnaryServerInterceptor(registry, c.option), c.peer)
		assert.Equal(t, []string{c.want}, keysOf(registry), name)
	}
}

func TestGRPCOptions(t *testing.T) {
	const ok, refused = codes.OK, codes.ResourceExhausted
	for name, c := range map[string]struct {
		store  sluice.Store
		option grpclimit.Option
		want   []codes.Code
	}{
		"WithCost":           {perHour(4), grpclimit.WithCost(func(context.Context, string) int64 { return 2 }), []codes.Code{ok, ok, refused}},
		"WithLimit":          {perHour(9), grpclimit.WithLimit(perHour(1), grpclimit.ByPeer()), []codes.Code{ok, refused, refused}},
		"WithExempt":         {perHour(1), grpclimit.WithExempt(func(_ context.Context, method string) bool { return method == "/shop.Cart/Add" }), []codes.Code{ok, ok, ok}},
		"WithExemptNetworks": {perHour(1), grpclimit.WithExemptNetworks(testPeerNetwork), []codes.Code{ok, ok, ok}},
		"WithFailOpen":       {failingStore(), grpclimit.WithFailOpen(), []codes.Code{ok, ok, ok}},
	} {
		assert.Equal(t, c.want, threeCodes(t, grpclimit.UnaryServerInterceptor(c.store, c.option)), name)
	}

	t.Run("WithShadowMode and WithDecisionHook", func(t *testing.T) {
		var allowed []bool
		interceptor := grpclimit.UnaryServerInterceptor(perHour(1), grpclimit.WithShadowMode(),
			grpclimit.WithDecisionHook(func(_ context.Context, _ string, d sluice.Decision) { allowed = append(allowed, d.Allowed) }))
		assert.Equal(t, []codes.Code{ok, ok, ok}, threeCodes(t, interceptor))
		assert.Equal(t, []bool{true, false, false}, allowed)
	})

	t.Run("WithErrorHook", func(t *testing.T) {
		var reported error
		interceptor := grpclimit.UnaryServerInterceptor(failingStore(),
			grpclimit.WithErrorHook(func(_ context.Context, _ string, err error) { reported = err }))
		assert.Equal(t, codes.Unavailable, intercept(t, interceptor, testPeer))
		assert.ErrorIs(t, reported, errDatabase)
	})

	t.Run("WithLogger", func(t *testing.T) {
		var log strings.Builder
		intercept(t, grpclimit.UnaryServerInterceptor(failingStore(), grpclimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))), testPeer)
		assert.Contains(t, log.String(), errDatabase.Error())
	})
}
