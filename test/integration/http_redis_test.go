package integration_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/promlimit"
	"github.com/sluice/sluice/redislimit"
)

func limited(store sluice.Store) http.Handler {
	return httplimit.Middleware(store)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

func get(handler http.Handler, peer string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	request.RemoteAddr = peer
	handler.ServeHTTP(response, request)
	return response
}

func TestRedisSwapsInAndItsOutageShowsInTheMetrics(t *testing.T) {
	const client, otherClient = "192.0.2.1:1", "192.0.2.2:1"
	admittest.DefaultLog(t)
	redis, rule := redistest.Start(t), sluice.TokenBucket{Limit: 3, Per: time.Hour}
	machine := func() (site, metricsPage http.Handler) {
		store, err := redislimit.Open(redis.URL(), "api", rule, redislimit.WithTimeout(time.Second))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, store.Close()) })
		metrics := prometheus.NewRegistry()
		measured, err := promlimit.Wrap(store, "api", metrics)
		require.NoError(t, err)
		return limited(measured), promhttp.HandlerFor(metrics, promhttp.HandlerOpts{})
	}
	one, metrics := machine()
	other, _ := machine()

	inMemory, onRedis := get(limited(admittest.Store(t, rule.String())), client).Header(), get(one, client).Header()
	for _, name := range []string{"RateLimit", "RateLimit-Policy", "X-RateLimit-Limit", "X-RateLimit-Remaining"} {
		require.NotEmpty(t, inMemory.Get(name), name)
		assert.Equal(t, inMemory.Get(name), onRedis.Get(name), name)
	}
	for _, want := range []int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
		assert.Equal(t, want, get(other, client).Code)
	}
	assert.Equal(t, http.StatusTooManyRequests, get(one, client).Code)

	redis.Kill()
	assert.Equal(t, http.StatusOK, get(one, otherClient).Code)
	page := get(metrics, client).Body.String()
	for _, name := range []string{"sluice_down", "sluice_outages_total", "sluice_fallbacks_total"} {
		assert.Contains(t, page, name+`{limiter="api"} 1`+"\n")
	}
}
