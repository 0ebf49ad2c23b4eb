package grpclimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/grpclimit"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

func TestTheTrailersAreTheHeadersOfHTTP(t *testing.T) {
	for overGRPC, overHTTP := range map[grpclimit.Headers]httplimit.Headers{
		grpclimit.AllHeaders:      httplimit.AllHeaders,
		grpclimit.StandardHeaders: httplimit.StandardHeaders,
		grpclimit.LegacyHeaders:   httplimit.LegacyHeaders,
		grpclimit.NoHeaders:       httplimit.NoHeaders,
	} {
		synctest.Test(t, func(t *testing.T) {
			const rule = "token-bucket 2/m"
			handler := httplimit.Middleware(admittest.Store(t, rule), httplimit.WithHeaders(overHTTP))(http.NotFoundHandler())
			next := func() metadata.MD {
				w := httptest.NewRecorder()
				handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", http.NoBody))
				return quotaIn(w.Header())
			}
			c := serveInMemory(t, limits(t, admittest.Store(t, rule), grpclimit.WithHeaders(overGRPC)))
			for range 2 { // allowed, and then refused
				assert.Equal(t, next(), c.unary(t.Context()).quota)
				assert.Equal(t, next(), c.stream(t.Context(), 1).quota)
			}
		})
	}
}

func TestARefusedMessageReplacesTheQuotaOfItsCall(t *testing.T) {
	c := serve(t, limits(t, admittest.Frozen(t, "fixed-window 10/h"), grpclimit.WithHeaders(grpclimit.StandardHeaders),
		grpclimit.WithMessageLimit(admittest.Frozen(t, "fixed-window 3/m"), grpclimit.ByAddress())))
	assert.Equal(t, []string{`"10/3600s";r=9;t=3600`}, c.stream(t.Context(), 2).quota["ratelimit"])
	assert.Equal(t, []string{`"3/60s";r=0;t=60`}, c.stream(t.Context(), 2).quota["ratelimit"])
}

func TestChainedLimitersReportOnlyTheTightest(t *testing.T) {
	const tight, loose = "token-bucket 2/m", "token-bucket 100/s"
	chain := func(t *testing.T, outer, inner string, innerHeaders grpclimit.Headers) caller {
		return serveInMemory(t, slices.Concat(
			limits(t, admittest.Store(t, outer), grpclimit.WithHeaders(grpclimit.StandardHeaders)),
			limits(t, admittest.Store(t, inner), grpclimit.WithHeaders(innerHeaders))))
	}
	synctest.Test(t, func(t *testing.T) {
		for outer, inner := range map[string]string{tight: loose, loose: tight} {
			c := chain(t, outer, inner, grpclimit.StandardHeaders)
			assert.Equal(t, []string{`"2/60s";r=1;t=30`}, c.unary(t.Context()).quota["ratelimit"])
			assert.Equal(t, []string{`"2/60s";r=0;t=30`}, c.stream(t.Context(), 1).quota["ratelimit"])
			refused := c.unary(t.Context())
			assert.Equal(t, []string{`"2/60s";r=0;t=30`}, refused.quota["ratelimit"])
			assert.Equal(t, []string{"30000"}, refused.pushback)
		}
		assert.Empty(t, chain(t, loose, "blocked", grpclimit.NoHeaders).unary(t.Context()).quota, "a refusal must not say that there is plenty left")
	})
}

func TestAGlobalLimitBesideOthersShowsOnlyInThePushback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := serveInMemory(t, limits(t, admittest.Store(t, "token-bucket 10/m; fixed-window 1000/day"), grpclimit.WithHeaders(grpclimit.StandardHeaders),
			grpclimit.WithLimit(admittest.Store(t, "token-bucket 2/h"), grpclimit.Global())))
		c.unary(t.Context())
		assert.Equal(t, []string{`"10/60s";r=8;t=6`}, c.unary(t.Context()).quota["ratelimit"])
		refused := c.unary(t.Context())
		assert.Equal(t, []string{`"10/60s";r=8;t=6`}, refused.quota["ratelimit"])
		assert.Equal(t, []string{"1800000"}, refused.pushback)
	})
}

func TestTheWaitCountsFromTheEndOfTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			time.Sleep(40 * time.Second)
			return handler(ctx, req)
		})
		c := serveInMemory(t, append(limits(t, admittest.Store(t, "token-bucket 1/m"), grpclimit.WithHeaders(grpclimit.StandardHeaders)), slow))
		assert.Equal(t, []string{`"1/60s";r=0;t=20`}, c.unary(t.Context()).quota["ratelimit"])
	})
}

func TestShadowModeSetsNoTrailer(t *testing.T) {
	c := serve(t, limits(t, admittest.Frozen(t, "fixed-window 1/m"), grpclimit.WithHeaders(grpclimit.AllHeaders),
		grpclimit.WithShadowMode(), grpclimit.WithLogger(new(admittest.Log).Logger())))
	for range 2 {
		assert.Equal(t, reply{}, c.unary(t.Context()))
	}
}

func TestAnAllowedCallThatFailsIsStillRetried(t *testing.T) {
	var attempts atomic.Int64
	failOnce := grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if attempts.Add(1) == 1 {
			return nil, status.Error(codes.ResourceExhausted, "out of memory")
		}
		return handler(ctx, req)
	})
	limiter := limits(t, admittest.Frozen(t, "fixed-window 5/m"), grpclimit.WithHeaders(grpclimit.AllHeaders))
	got := serve(t, append(limiter, failOnce), grpc.WithDefaultServiceConfig(retryOnce)).unary(t.Context())
	require.Equal(t, codes.OK, got.code)
	assert.Equal(t, []string{"3"}, got.quota["x-ratelimit-remaining"])
}

// quotaIn returns the quota headers under lower-case names, or nil if there are none.
func quotaIn(headers map[string][]string) (quota metadata.MD) {
	for name, values := range headers {
		if name = strings.ToLower(name); strings.Contains(name, "ratelimit") {
			quota = metadata.Join(quota, metadata.MD{name: values})
		}
	}
	return quota
}
