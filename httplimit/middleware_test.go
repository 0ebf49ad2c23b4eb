package httplimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

func TestAClientThatObeysRetryAfterIsNeverRefusedTwiceInARow(t *testing.T) {
	for _, rule := range []string{
		"token-bucket 1/900ms burst=2", "token-bucket 1/1100ms burst=2", "leaky-bucket 1/1100ms capacity=1", "fixed-window 2/1100ms",
		"sliding-window 2/s", "sliding-log 2/1100ms", "weighted-window 2/800ms", "token-bucket 2/100ms; sliding-log 3/s",
	} {
		synctest.Test(t, func(t *testing.T) {
			handler := httplimit.Middleware(admittest.Store(t, rule))(ok)
			for refusals := 0; refusals < 20; {
				time.Sleep(7 * time.Millisecond) // so that refusals fall at many offsets within a second
				got := record(t.Context(), handler)
				if got.Code == http.StatusOK {
					continue
				}
				refusals++
				seconds, err := strconv.Atoi(got.Header().Get("Retry-After"))
				require.NoError(t, err, rule)
				time.Sleep(time.Duration(seconds) * time.Second)
				require.Equal(t, http.StatusOK, statusOf(t.Context(), handler), rule)
			}
		})
	}
}

func TestARefusalChargesNoOtherLimit(t *testing.T) {
	everybody := admittest.Frozen(t, "fixed-window 10/m")
	s := limited(t, everybody, httplimit.WithKey(httplimit.Global()),
		httplimit.WithLimit(admittest.Frozen(t, "fixed-window 5/m"), httplimit.ByAddress()))
	assert.Equal(t, 5, s.passes(8, "/"))
	assert.Equal(t, `60 "5/60s";r=0;t=60 "5/60s";q=5;w=60 5 0`, quotaHeaders(s.get("/").header))
	assert.Equal(t, 5, s.from("192.0.2.2:1").passes(5, "/"))
	assert.Equal(t, `60 "5/60s";r=5;t=0 "5/60s";q=5;w=60 5 5`, quotaHeaders(s.from("192.0.2.3:1").get("/").header))
}

func TestCosts(t *testing.T) {
	first, second, third := admittest.Frozen(t, "fixed-window 10/m"), admittest.Frozen(t, "fixed-window 10/m"), admittest.Frozen(t, "fixed-window 10/m")
	limited(t, first, httplimit.WithLimit(second, httplimit.ByAddress()),
		httplimit.WithLimitAndCost(third, httplimit.ByAddress(), func(*http.Request) int64 { return 1 }),
		httplimit.WithCost(func(r *http.Request) int64 { return int64(len(r.URL.Path)) })).get("/abc")
	assert.EqualValues(t, 6, admittest.Remaining(t, first, client))
	assert.EqualValues(t, 6, admittest.Remaining(t, second, client))
	assert.EqualValues(t, 9, admittest.Remaining(t, third, client))
}

func TestExemptions(t *testing.T) {
	s := limited(t, admittest.Frozen(t, "blocked"), trustProxy,
		httplimit.WithExempt(func(r *http.Request) bool { return r.URL.Path == "/healthz" }),
		httplimit.WithExempt(func(r *http.Request) bool { return r.URL.Path == "/metrics" }),
		httplimit.WithExemptNetworks(netip.MustParsePrefix("203.0.113.0/24")))
	assert.Equal(t, 1, s.passes(1, "/healthz"))
	assert.Equal(t, `- - - - -`, quotaHeaders(s.get("/metrics").header))
	assert.Equal(t, 0, s.passes(1, "/", xff, "203.0.113.5"), "a client cannot claim an exempt address")
	assert.Equal(t, 1, s.from("203.0.113.5:1").passes(1, "/"))
	assert.Equal(t, 1, s.from(proxyPeer).passes(1, "/", xff, "203.0.113.5"))
	assert.Equal(t, 0, s.passes(1, "/", xff, "203.0.113.5, "+client))
}

func TestTheRefusalHandler(t *testing.T) {
	got := limited(t, admittest.Frozen(t, "blocked"), httplimit.WithRefusalHandler(func(w http.ResponseWriter, _ *http.Request, d sluice.Decision) {
		http.Error(w, d.Rule.String(), http.StatusForbidden)
	})).get("/")
	assert.Equal(t, http.StatusForbidden, got.status)
	assert.Equal(t, "blocked\n", got.body)
	assert.Equal(t, "0", got.header.Get("X-RateLimit-Remaining"))
}

func TestShadowModeReportsRefusalsButServesEveryRequest(t *testing.T) {
	var refused atomic.Int64
	s := limited(t, admittest.Frozen(t, "leaky-bucket 1/20s capacity=3"), httplimit.WithShadowMode(),
		httplimit.WithDecisionHook(func(_ *http.Request, d sluice.Decision) {
			if !d.Allowed {
				refused.Add(1)
			}
		}))
	assert.Equal(t, 5, s.passes(5, "/"))
	assert.EqualValues(t, 3, refused.Load(), "those whose delay would be over 30 s")
	assert.Equal(t, `- - - - -`, quotaHeaders(s.get("/").header))

	var log admittest.Log
	shadow := []httplimit.Option{httplimit.WithShadowMode(), httplimit.WithLogger(log.Logger()), httplimit.WithKey(httplimit.ByHeader("Key"))}
	assert.Equal(t, 1, limited(t, admittest.Frozen(t, "blocked"), shadow...).passes(1, "/", "Key", "secret"))
	assert.Equal(t, 1, limited(t, &admittest.Stub{Err: admittest.ErrSecret}, shadow...).passes(1, "/"))
	require.Len(t, log.Lines(), 2)
	assert.Regexp(t, "shadow.*client=192.0.2.1 rule=blocked count=1$", log.Lines()[0])
	assert.NotContains(t, log.Lines()[0], "secret")
}

func TestAStoreErrorIs503WithoutItsText(t *testing.T) {
	reported := make(chan error, 1)
	hook := httplimit.WithErrorHook(func(_ *http.Request, err error) { reported <- err })
	broken := &admittest.Stub{Err: admittest.ErrSecret}

	got := limited(t, broken, hook).get("/")
	assert.Equal(t, http.StatusServiceUnavailable, got.status)
	assert.Equal(t, "Service Unavailable\n", got.body)
	require.ErrorIs(t, <-reported, admittest.ErrSecret)

	assert.Equal(t, 1, limited(t, broken, hook, httplimit.WithFailOpen()).passes(1, "/"))
	require.ErrorIs(t, <-reported, admittest.ErrSecret)
}

func TestErrorsAreLoggedOnceASecond(t *testing.T) {
	log := admittest.DefaultLog(t)
	synctest.Test(t, func(t *testing.T) {
		handler := httplimit.Middleware(&admittest.Stub{Err: admittest.ErrSecret})(ok)
		for range 101 {
			statusOf(t.Context(), handler)
			time.Sleep(10 * time.Millisecond)
		}
	})
	require.Len(t, log.Lines(), 2)
	assert.Regexp(t, "ERROR.*hunter2.*count=1$", log.Lines()[0])
	assert.Regexp(t, "count=100$", log.Lines()[1])
}

func TestAnEndedContextIsNotAStoreFailureAndDoesNotFailOpen(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	for _, ctx := range []context.Context{cancelled, expired} {
		var log admittest.Log
		handler := httplimit.Middleware(&admittest.Stub{Err: ctx.Err()}, httplimit.WithFailOpen(), httplimit.WithLogger(log.Logger()))(ok)
		assert.Equal(t, http.StatusServiceUnavailable, statusOf(ctx, handler))
		assert.Empty(t, log.Lines())
	}
}

func TestADeadlineThatPassesInsideTheStoreIsAStoreFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var reported error
		handler := httplimit.Middleware(admittest.Hanging{}, httplimit.WithErrorHook(func(_ *http.Request, err error) { reported = err }))(ok)
		assert.Equal(t, http.StatusServiceUnavailable, statusOf(ctx, handler))
		assert.ErrorIs(t, reported, context.DeadlineExceeded)
	})
}

func TestANilOptionIsIgnored(t *testing.T) {
	assert.Equal(t, 1, limited(t, admittest.Frozen(t, "fixed-window 1/m"), nil).passes(2, "/"))
}

func TestTheWriterAndTheRequestAreNotWrapped(t *testing.T) {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", http.NoBody)
	httplimit.Middleware(admittest.Allowing())(http.HandlerFunc(func(gotW http.ResponseWriter, gotR *http.Request) {
		assert.Same(t, w, gotW)
		assert.Same(t, r, gotR)
		gotW.WriteHeader(http.StatusTeapot)
	})).ServeHTTP(w, r)
	assert.Equal(t, http.StatusTeapot, w.Code)
}

func TestAdmit(t *testing.T) {
	limiter, err := httplimit.New(admittest.Frozen(t, "token-bucket 1/h"))
	require.NoError(t, err)
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if limiter.Admit(w, r) {
			w.WriteHeader(http.StatusCreated)
		}
	}))
	assert.Equal(t, http.StatusCreated, s.get("/").status)
	assert.Equal(t, http.StatusTooManyRequests, s.get("/").status)
}

func TestABadOptionIsAClearError(t *testing.T) {
	store := admittest.Allowing()
	for _, c := range []struct {
		option httplimit.Option
		want   string
	}{
		{httplimit.WithLimit(nil, httplimit.Global()), "limit 2 has a nil Store"},
		{httplimit.WithKey(httplimit.Key{}), "limit 1 has an empty Key"},
		{httplimit.WithKey(httplimit.ByHeader("")), "empty Key"},
		{httplimit.WithKey(httplimit.ByFunc(nil)), "empty Key"},
		{httplimit.WithKey(httplimit.ByRouteOf(nil)), "empty Key"},
		{httplimit.WithKey(httplimit.Join()), "empty Key"},
		{httplimit.WithKey(httplimit.Join(httplimit.Global(), httplimit.Key{})), "empty Key"},
		{httplimit.WithMaxDelay(-time.Second), "the longest delay is -1s"},
		{httplimit.WithExempt(nil), "nil function"},
		{httplimit.WithIPv6Prefix(129), "IPv6 prefix length is 129"},
		{httplimit.WithTrustedProxies(netip.Prefix{}), "trusted proxies"},
		{httplimit.WithExemptNetworks(netip.Prefix{}), "exempt networks"},
	} {
		_, err := httplimit.New(store, c.option)
		require.ErrorContains(t, err, c.want)
	}

	log := admittest.DefaultLog(t)
	assert.Equal(t, http.StatusServiceUnavailable, limited(t, nil).get("/").status)
	require.Len(t, log.Lines(), 1)
	assert.Contains(t, log.Lines()[0], "nil Store")
}
