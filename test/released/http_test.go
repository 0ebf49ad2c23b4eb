package released

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
)

var app = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })

const testPeer = "203.0.113.1:1234"

var testPeerNetwork = netip.MustParsePrefix("203.0.113.0/24")

// serve hands a request to the handler, without a network. It carries every header that a test here reads.
func serve(t *testing.T, handler http.Handler, peer string) *httptest.ResponseRecorder {
	t.Helper()
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/verify/7", http.NoBody)
	r.RemoteAddr = peer
	r.Header.Set("X-API-Key", "sk_live_1")
	r.Header.Set("X-Forwarded-For", "192.0.2.99, 198.51.100.7")
	r.Header.Set("X-Real-IP", "198.51.100.8")
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

// threeStatuses returns the status of three requests in a row.
func threeStatuses(t *testing.T, handler http.Handler) (statuses []int) {
	t.Helper()
	for range 3 {
		statuses = append(statuses, serve(t, handler, testPeer).Code)
	}
	return statuses
}

// keysOf returns the keys that a registry holds.
func keysOf(registry *sluice.Registry) []string {
	return slices.Sorted(maps.Keys(maps.Collect(registry.All())))
}

func TestHTTPResponses(t *testing.T) {
	inBubble(t, "headers", func(t *testing.T) {
		handler := httplimit.Middleware(newStore(sluice.TokenBucket{Limit: 30, Per: time.Minute}))(app)
		for range 30 {
			assert.Equal(t, http.StatusOK, serve(t, handler, testPeer).Code)
		}
		refusal := serve(t, handler, testPeer)
		assert.Equal(t, http.StatusTooManyRequests, refusal.Code)
		for name, want := range map[string]string{
			"Retry-After":           "2",
			"RateLimit-Policy":      `"30/60s";q=30;w=60`,
			"RateLimit":             `"30/60s";r=0;t=2`,
			"X-RateLimit-Limit":     "30",
			"X-RateLimit-Remaining": "0",
			"X-RateLimit-Reset":     fmt.Sprint(time.Now().Unix() + 2),
		} {
			assert.Equal(t, want, refusal.Header().Get(name), name)
		}
	})

	t.Run("WithHeaders", func(t *testing.T) {
		for set, want := range map[httplimit.Headers]struct{ standard, legacy bool }{
			httplimit.AllHeaders:      {true, true},
			httplimit.StandardHeaders: {true, false},
			httplimit.LegacyHeaders:   {false, true},
			httplimit.NoHeaders:       {false, false},
		} {
			header := serve(t, httplimit.Middleware(perHour(1), httplimit.WithHeaders(set))(app), testPeer).Header()
			assert.Equal(t, want.standard, header.Get("RateLimit") != "", set)
			assert.Equal(t, want.legacy, header.Get("X-RateLimit-Limit") != "", set)
		}
	})

	t.Run("WithRefusalHandler", func(t *testing.T) {
		limit := httplimit.Middleware(newStore(sluice.Blocked{}),
			httplimit.WithRefusalHandler(func(w http.ResponseWriter, _ *http.Request, d sluice.Decision) {
				http.Error(w, "over "+d.Rule.String(), http.StatusForbidden)
			}))
		refusal := serve(t, limit(app), testPeer)
		assert.Equal(t, http.StatusForbidden, refusal.Code)
		assert.Equal(t, "over blocked\n", refusal.Body.String())
		assert.Empty(t, refusal.Header().Get("Retry-After"))
	})

	inBubble(t, "a leaky bucket queues", func(t *testing.T) {
		handler, start := httplimit.Middleware(newStore(sluice.LeakyBucket{Limit: 1, Per: time.Second, Capacity: 5}))(app), time.Now()
		assert.Equal(t, []int{200, 200, 200}, threeStatuses(t, handler))
		assert.Equal(t, 2*time.Second, time.Since(start))
	})

	t.Run("New and Admit", func(t *testing.T) {
		limiter := sluice.Must(httplimit.New(perHour(1)))
		assert.Equal(t, []int{204, 429, 429}, threeStatuses(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if limiter.Admit(w, r) {
				w.WriteHeader(http.StatusNoContent)
			}
		})))
		_, err := httplimit.New(nil)
		assert.Error(t, err)
	})
}

// A store's keys outlive a deploy when they are in Redis, so their spelling is pinned too.
func TestHTTPKeys(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /verify/{id}", app)
	type options = []httplimit.Option
	by := func(key httplimit.Key) options { return options{httplimit.WithKey(key)} }
	value := func(text string) httplimit.Key {
		return httplimit.ByFunc(func(*http.Request) string { return text })
	}

	for name, c := range map[string]struct {
		opts       options
		peer, want string
	}{
		"the default":             {nil, "192.0.2.1:80", "192.0.2.1"},
		"ByAddress":               {by(httplimit.ByAddress()), "[2001:db8:1:2::9]:80", "2001:db8:1:2::/64"},
		"ByHeader":                {by(httplimit.ByHeader("X-API-Key")), testPeer, "sk_live_1"},
		"a missing header":        {by(httplimit.ByHeader("X-Absent")), testPeer, "203.0.113.1"},
		"ByRoute":                 {by(httplimit.ByRoute()), testPeer, "GET /verify/{id}"},
		"ByRouteOf":               {by(httplimit.ByRouteOf(mux)), testPeer, "GET /verify/{id}"},
		"a value like an address": {by(value("192.0.2.1")), testPeer, "~=192.0.2.1"},
		"Join":                    {by(httplimit.Join(value("aa"), value("b"))), testPeer, "~2:aa~1:b"},
		"Global":                  {by(httplimit.Global()), testPeer, "~global"},
		"WithIPv4Prefix":          {options{httplimit.WithIPv4Prefix(24)}, "192.0.2.1:80", "192.0.2.0/24"},
		"WithIPv6Prefix":          {options{httplimit.WithIPv6Prefix(48)}, "[2001:db8:1:2::9]:80", "2001:db8:1::/48"},
		"WithNAT64Prefixes":       {options{httplimit.WithNAT64Prefixes(netip.MustParsePrefix("2001:db8::/96"))}, "[2001:db8::c000:201]:80", "192.0.2.1"},
		"WithTrustedProxies":      {options{httplimit.WithTrustedProxies(testPeerNetwork)}, testPeer, "198.51.100.7"},
		"WithTrustedUnixSocket":   {options{httplimit.WithTrustedUnixSocket()}, "@", "198.51.100.7"},
		"WithForwardedHeader":     {options{httplimit.WithTrustedProxies(testPeerNetwork), httplimit.WithForwardedHeader("X-Real-IP")}, testPeer, "198.51.100.8"},
	} {
		registry := sluice.Must(sluice.NewRegistry(always(tenADay)))
		serve(t, httplimit.Middleware(registry, c.opts...)(mux), c.peer)
		assert.Equal(t, []string{c.want}, keysOf(registry), name)
	}

	text, ok := httplimit.KeyValue("~=192.0.2.1")
	assert.True(t, ok)
	assert.Equal(t, "192.0.2.1", text)
	_, ok = httplimit.KeyValue("192.0.2.1")
	assert.False(t, ok)
}

func TestHTTPOptions(t *testing.T) {
	two := func(*http.Request) int64 { return 2 }
	for name, c := range map[string]struct {
		store  sluice.Store
		option httplimit.Option
		want   []int
	}{
		"WithCost":           {perHour(4), httplimit.WithCost(two), []int{200, 200, 429}},
		"WithLimit":          {perHour(9), httplimit.WithLimit(perHour(1), httplimit.Global()), []int{200, 429, 429}},
		"WithLimitAndCost":   {perHour(3), httplimit.WithLimitAndCost(perHour(4), httplimit.Global(), two), []int{200, 200, 429}},
		"WithExempt":         {perHour(1), httplimit.WithExempt(func(r *http.Request) bool { return r.Method == http.MethodGet }), []int{200, 200, 200}},
		"WithExemptNetworks": {perHour(1), httplimit.WithExemptNetworks(testPeerNetwork), []int{200, 200, 200}},
		"WithFailOpen":       {failingStore(), httplimit.WithFailOpen(), []int{200, 200, 200}},
	} {
		assert.Equal(t, c.want, threeStatuses(t, httplimit.Middleware(c.store, c.option)(app)), name)
	}

	t.Run("WithShadowMode and WithDecisionHook", func(t *testing.T) {
		var allowed []bool
		limit := httplimit.Middleware(perHour(1), httplimit.WithShadowMode(),
			httplimit.WithDecisionHook(func(_ *http.Request, d sluice.Decision) { allowed = append(allowed, d.Allowed) }))
		assert.Equal(t, []int{200, 200, 200}, threeStatuses(t, limit(app)))
		assert.Equal(t, []bool{true, false, false}, allowed)
	})

	t.Run("WithErrorHook", func(t *testing.T) {
		var reported error
		limit := httplimit.Middleware(failingStore(), httplimit.WithErrorHook(func(_ *http.Request, err error) { reported = err }))
		assert.Equal(t, http.StatusServiceUnavailable, serve(t, limit(app), testPeer).Code)
		assert.ErrorIs(t, reported, errDatabase)
	})

	t.Run("WithLogger", func(t *testing.T) {
		var log strings.Builder
		limit := httplimit.Middleware(failingStore(), httplimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		assert.NotContains(t, serve(t, limit(app), testPeer).Body.String(), errDatabase.Error())
		assert.Contains(t, log.String(), errDatabase.Error())
	})
}

// okTransport answers every request with 200, without a network.
type okTransport struct{}

func (okTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestHTTPTransport(t *testing.T) {
	get := func(ctx context.Context, transport *httplimit.Transport, url string) error {
		client := &http.Client{Transport: transport}
		response, err := client.Do(sluice.Must(http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)))
		if err != nil {
			return err
		}
		return response.Body.Close()
	}

	inBubble(t, "a quota for each host", func(t *testing.T) {
		transport := &httplimit.Transport{Store: perHour(1), Base: okTransport{}}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		require.NoError(t, get(ctx, transport, "http://a.invalid/"))
		require.NoError(t, get(ctx, transport, "http://b.invalid/"))
		assert.ErrorIs(t, get(ctx, transport, "http://a.invalid/"), sluice.ErrWouldMissDeadline)
	})

	inBubble(t, "Key and Cost", func(t *testing.T) {
		transport := &httplimit.Transport{
			Store: perHour(2),
			Base:  okTransport{},
			Key:   func(*http.Request) string { return "every host" },
			Cost:  func(*http.Request) int64 { return 2 },
		}
		start := time.Now()
		require.NoError(t, get(t.Context(), transport, "http://a.invalid/"))
		require.NoError(t, get(t.Context(), transport, "http://b.invalid/"))
		assert.Equal(t, time.Hour, time.Since(start))
	})
}
