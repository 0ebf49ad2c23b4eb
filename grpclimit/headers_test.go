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

func TestChainedLimitersReportTheInnermostFirst(t *testing.T) {
	headers := grpclimit.WithHeaders(grpclimit.LegacyHeaders)
	c := serve(t, slices.Concat(limits(t, admittest.Frozen(t, "fixed-window 10/m"), headers), limits(t, admittest.Frozen(t, "blocked"), headers)))
	assert.Equal(t, []string{"0", "9"}, c.unary(t.Context()).quota["x-ratelimit-remaining"])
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
