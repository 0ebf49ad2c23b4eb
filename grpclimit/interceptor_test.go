package grpclimit_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/grpclimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

func interceptors(store sluice.Store, opts ...grpclimit.Option) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.UnaryInterceptor(grpclimit.UnaryServerInterceptor(store, opts...)),
		grpc.StreamInterceptor(grpclimit.StreamServerInterceptor(store, opts...)),
	}
}

// intercept runs a call through interceptor with no server.
func intercept(ctx context.Context, interceptor grpc.UnaryServerInterceptor) codes.Code {
	_, err := interceptor(ctx, nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { return "done", nil })
	return status.Code(err)
}

func TestARefusalHasRetryInfoAndPushback(t *testing.T) {
	c := serve(t, interceptors(admittest.Frozen(t, "token-bucket 1/1500100us burst=2")))
	assert.Equal(t, reply{}, c.unary(t.Context()))
	assert.Equal(t, reply{received: 3}, c.stream(t.Context(), 3))

	want := reply{code: codes.ResourceExhausted, message: "rate limit exceeded", retryInfo: 1501 * time.Millisecond, pushback: []string{"1501"}}
	assert.Equal(t, want, c.unary(t.Context()))
	assert.Equal(t, want, c.stream(t.Context(), 3))
}

func TestEachOfManyWaitsGetsItsOwnRefusal(t *testing.T) {
	store := &admittest.Stub{}
	interceptor := grpclimit.UnaryServerInterceptor(store)
	for i := range 6000 {
		store.Decision.RetryAfter = time.Duration(i/2) * time.Millisecond
		_, err := interceptor(t.Context(), nil, &grpc.UnaryServerInfo{}, nil)
		require.Equal(t, store.Decision.RetryAfter, replyOf(err, nil).retryInfo)
	}
}

func TestAClientWithARetryPolicyRetriesAfterThePushback(t *testing.T) {
	for _, headers := range []grpclimit.Headers{grpclimit.NoHeaders, grpclimit.AllHeaders} {
		synctest.Test(t, func(t *testing.T) {
			c := serveInMemory(t, limits(t, admittest.Store(t, "token-bucket 1/500ms"), grpclimit.WithHeaders(headers)),
				grpc.WithDefaultServiceConfig(retryOnce))
			start := time.Now()
			for range 2 {
				assert.Equal(t, codes.OK, c.unary(t.Context()).code)
				assert.EqualValues(t, 2, c.stream(t.Context(), 2).received)
			}
			assert.Equal(t, 3*500*time.Millisecond, time.Since(start))
		})
	}
}

func TestACallThatCanNeverFitIsNotRetried(t *testing.T) {
	var attempts atomic.Int64
	c := serve(t, limits(t, admittest.Store(t, "token-bucket 1/s"), grpclimit.WithCost(func(context.Context, string) int64 {
		attempts.Add(1)
		return 2
	})), grpc.WithDefaultServiceConfig(retryOnce))
	got := c.unary(t.Context())
	assert.Equal(t, codes.ResourceExhausted, got.code)
	assert.Equal(t, []string{"-1"}, got.pushback)
	assert.Zero(t, got.retryInfo)
	assert.EqualValues(t, 1, attempts.Load())
}

func TestAClientDoesNotSleepForARetryThatCannotHappen(t *testing.T) {
	for name, c := range map[string]struct {
		rule     string
		deadline time.Duration
		wait     time.Duration
	}{
		"a wait past the deadline":  {"token-bucket 1/m", 2 * time.Second, time.Minute},
		"a place past the deadline": {"leaky-bucket 1/3s capacity=5", 2 * time.Second, 1001 * time.Millisecond},
		"a wait past 32 bits":       {"token-bucket 1/30days", 365 * 24 * time.Hour, 30 * 24 * time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := serveInMemory(t, limits(t, admittest.Store(t, c.rule)), grpc.WithDefaultServiceConfig(retryOnce))
			require.Equal(t, codes.OK, client.unary(t.Context()).code)
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			start := time.Now()
			for _, got := range []reply{client.unary(ctx), client.stream(ctx, 1)} {
				assert.Equal(t, codes.ResourceExhausted, got.code, name)
				assert.Equal(t, []string{"-1"}, got.pushback, name)
				assert.Equal(t, c.wait, got.retryInfo, name)
			}
			assert.Zero(t, time.Since(start), name)
		})
	}
}

func TestADelayOverTheLongestIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for want, option := range map[codes.Code]grpclimit.Option{codes.ResourceExhausted: nil, codes.OK: grpclimit.WithMaxDelay(time.Minute)} {
			c := serveInMemory(t, limits(t, admittest.Store(t, "leaky-bucket 1/m capacity=5"), option))
			require.Equal(t, codes.OK, c.unary(t.Context()).code)
			assert.Equal(t, want, c.unary(t.Context()).code)
		}
		c := serveInMemory(t, limits(t, admittest.Allowing(),
			grpclimit.WithMessageLimit(admittest.Store(t, "leaky-bucket 1/m capacity=5"), grpclimit.ByAddress())))
		assert.Equal(t, reply{received: 3}, c.stream(t.Context(), 3), "messages are still only slowed")
	})
}

func TestACancelledCallsPlaceGoesToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := serveInMemory(t, limits(t, admittest.Store(t, "leaky-bucket 1/s capacity=5"))), time.Now()
		c.unary(t.Context())
		ctx, cancel := context.WithCancel(t.Context())
		go c.unary(ctx)
		synctest.Wait()
		time.AfterFunc(time.Millisecond, cancel)
		assert.Equal(t, codes.OK, c.unary(t.Context()).code)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestAHandlerSettlesItsReceipts(t *testing.T) {
	first, second := admittest.Frozen(t, "fixed-window 100/m"), admittest.Frozen(t, "fixed-window 100/m")
	settle := func(ctx context.Context) error {
		receipts := grpclimit.Receipts(ctx)
		return errors.Join(receipts[0].Settle(ctx, 0), receipts[1].Settle(ctx, 7))
	}
	c := serve(t, append(limits(t, first, grpclimit.WithLimit(second, grpclimit.ByAddress()), grpclimit.WithReceipts(),
		grpclimit.WithMessageLimit(admittest.Allowing(), grpclimit.ByAddress())),
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			if err := settle(ctx); err != nil {
				return nil, err
			}
			return handler(ctx, req)
		}),
		grpc.ChainStreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			if err := settle(stream.Context()); err != nil {
				return err
			}
			return handler(srv, stream)
		})))
	assert.Equal(t, reply{}, c.unary(t.Context()))
	assert.Equal(t, reply{received: 2}, c.stream(t.Context(), 2))
	assert.EqualValues(t, 100, admittest.Remaining(t, first, loopback))
	assert.EqualValues(t, 86, admittest.Remaining(t, second, loopback))
}

func TestKeys(t *testing.T) {
	apiKey := grpclimit.ByMetadata("X-API-Key")
	for _, c := range []struct {
		option grpclimit.Option
		want   string
	}{
		{nil, loopback},
		{grpclimit.WithKey(grpclimit.ByPeer()), loopback},
		{grpclimit.WithKey(grpclimit.ByMethod()), unaryMethod},
		{grpclimit.WithKey(apiKey), "k1"},
		{grpclimit.WithKey(grpclimit.ByMetadata("absent")), loopback},
		{grpclimit.WithKey(grpclimit.ByMetadata("x-forwarded-for")), "~=198.51.100.7"},
		{grpclimit.WithKey(grpclimit.Global()), "~global"},
		{grpclimit.WithKey(grpclimit.Join(apiKey, grpclimit.ByAddress())), "~2:k1~9:" + loopback},
		{grpclimit.WithKey(grpclimit.ByFunc(func(_ context.Context, method string) string { return method[:5] })), "/grpc"},
		{grpclimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.0/8")), "198.51.100.7"},
		{grpclimit.WithIPv4Prefix(8), "127.0.0.0/8"},
	} {
		store := admittest.Allowing()
		serve(t, limits(t, store, c.option, grpclimit.WithLogger(new(admittest.Log).Logger()))).
			unary(t.Context(), "x-api-key", "k1", "x-forwarded-for", "198.51.100.7")
		assert.Equal(t, []string{c.want}, store.Keys())
	}
}

func TestTheKeyOfEachTypeOfPeer(t *testing.T) {
	store := admittest.Allowing()
	interceptor := grpclimit.UnaryServerInterceptor(store, grpclimit.WithTrustedUnixSocket(), grpclimit.WithIPv6Prefix(56),
		grpclimit.WithNAT64Prefixes(netip.MustParsePrefix("3fff::/96")))
	forwarded := metadata.NewIncomingContext(t.Context(), metadata.Pairs("x-forwarded-for", "198.51.100.7"))
	for _, addr := range []net.Addr{
		&net.TCPAddr{IP: net.ParseIP("2001:db8:1:2ff::1"), Port: 1},
		&net.TCPAddr{IP: net.ParseIP("3fff::192.0.2.2"), Port: 1},
		&net.UDPAddr{IP: net.ParseIP("192.0.2.1"), Port: 1},
		&net.UnixAddr{Name: "@"},
	} {
		intercept(peer.NewContext(forwarded, &peer.Peer{Addr: addr}), interceptor)
	}
	intercept(t.Context(), interceptor)
	assert.Equal(t, []string{"2001:db8:1:200::/56", "192.0.2.2", "192.0.2.1", "198.51.100.7", "unknown"}, store.Keys())
}

func TestARefusalChargesNoOtherLimit(t *testing.T) {
	peers := admittest.Frozen(t, "fixed-window 10/m")
	c := serve(t, limits(t, peers, grpclimit.WithLimit(admittest.Frozen(t, "fixed-window 1/m"), grpclimit.ByMethod())))
	assert.Equal(t, codes.OK, c.unary(t.Context()).code)
	assert.Equal(t, codes.ResourceExhausted, c.unary(t.Context()).code)
	assert.EqualValues(t, 9, admittest.Remaining(t, peers, loopback))
}

func TestExemptionsAndShadowModeCoverMessagesToo(t *testing.T) {
	blocked := admittest.Frozen(t, "blocked")
	for _, option := range []grpclimit.Option{
		grpclimit.WithExempt(func(_ context.Context, method string) bool { return method != "" }),
		grpclimit.WithExemptNetworks(netip.MustParsePrefix("127.0.0.0/8")),
		grpclimit.WithShadowMode(),
	} {
		c := serve(t, limits(t, blocked, option, grpclimit.WithMessageLimit(blocked, grpclimit.ByAddress()), grpclimit.WithLogger(new(admittest.Log).Logger())))
		assert.Equal(t, reply{}, c.unary(t.Context()))
		assert.Equal(t, reply{received: 2}, c.stream(t.Context(), 2))
	}
}

func TestAStoreErrorIsUnavailableWithoutItsText(t *testing.T) {
	reported := make(chan error, 1)
	hook := grpclimit.WithErrorHook(func(_ context.Context, _ string, err error) { reported <- err })
	broken := &admittest.Stub{Err: admittest.ErrSecret}

	assert.Equal(t, reply{code: codes.Unavailable, message: "rate limiter unavailable"}, serve(t, limits(t, broken, hook)).unary(t.Context()))
	require.ErrorIs(t, <-reported, admittest.ErrSecret)
	assert.Equal(t, reply{}, serve(t, limits(t, broken, hook, grpclimit.WithFailOpen())).unary(t.Context()))
	require.ErrorIs(t, <-reported, admittest.ErrSecret)
}

func TestACallWaitsForItsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		interceptor := grpclimit.UnaryServerInterceptor(admittest.Store(t, "leaky-bucket 1/s capacity=5"))
		for i := range 3 {
			assert.Equal(t, codes.OK, intercept(t.Context(), interceptor))
			assert.Equal(t, time.Duration(i)*time.Second, time.Since(start))
		}

		shortDeadline, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.Equal(t, codes.ResourceExhausted, intercept(shortDeadline, interceptor))

		cancelled, cancelCall := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancelCall)
		assert.Equal(t, codes.Canceled, intercept(cancelled, interceptor))
		assert.Equal(t, 2100*time.Millisecond, time.Since(start))

		assert.Equal(t, codes.OK, intercept(t.Context(), interceptor))
		assert.Equal(t, 3*time.Second, time.Since(start), "both charges were undone")
	})
}

func TestAMessageOverTheLimitFailsTheStream(t *testing.T) {
	messages := admittest.Frozen(t, "fixed-window 5/m")
	c := serve(t, limits(t, admittest.Allowing(), grpclimit.WithMessageLimit(messages, grpclimit.ByAddress()),
		grpclimit.WithCost(func(context.Context, string) int64 { return 100 })))
	assert.Equal(t, reply{received: 3}, c.stream(t.Context(), 3))
	assert.Equal(t, reply{}, c.unary(t.Context()))
	assert.EqualValues(t, 2, admittest.Remaining(t, messages, loopback), "only a stream's messages count, and 1 each")

	got := c.stream(t.Context(), 10)
	assert.Equal(t, codes.ResourceExhausted, got.code)
	assert.Equal(t, time.Minute, got.retryInfo)
	assert.Equal(t, []string{"-1"}, got.pushback, "a retry would replay the messages that the handler has seen")
}

func TestALeakyBucketPacesMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		messages := admittest.Store(t, "leaky-bucket 100/s capacity=2")
		c := serveInMemory(t, limits(t, admittest.Allowing(), grpclimit.WithMessageLimit(messages, grpclimit.ByAddress())))
		start := time.Now()
		assert.Equal(t, reply{received: 21}, c.stream(t.Context(), 21))
		assert.Equal(t, 200*time.Millisecond, time.Since(start))
	})
}

func TestABadOptionIsAClearError(t *testing.T) {
	for want, option := range map[string]grpclimit.Option{
		"message limit 1 has a nil Store": grpclimit.WithMessageLimit(nil, grpclimit.ByAddress()),
		"limit 1 has an empty Key":        grpclimit.WithKey(grpclimit.ByMetadata("")),
		"limit 2 has an empty Key":        grpclimit.WithLimit(admittest.Allowing(), grpclimit.ByFunc(nil)),
	} {
		_, err := grpclimit.New(admittest.Allowing(), option)
		require.ErrorContains(t, err, want)
	}

	log := admittest.DefaultLog(t)
	c := serve(t, interceptors(nil))
	assert.Equal(t, codes.Unavailable, c.unary(t.Context()).code)
	assert.Equal(t, codes.Unavailable, c.stream(t.Context(), 1).code)
	require.Len(t, log.Lines(), 2)
	assert.Contains(t, log.Lines()[0], "nil Store")
}
