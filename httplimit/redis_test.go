package httplimit_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit/admittest"
	"github.com/sluice/sluice/internal/redistest"
	"github.com/sluice/sluice/promlimit"
	"github.com/sluice/sluice/redislimit"
)

func TestRedisSwapsInAndItsOutageShowsInTheMetrics(t *testing.T) {
	admittest.DefaultLog(t)
	redis, rule := redistest.Start(t), sluice.TokenBucket{Limit: 3, Per: time.Hour}
	machine := func() (*site, http.Handler) {
		store, err := redislimit.New(redis.Client(), "api", rule, redislimit.WithTimeout(time.Second))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, store.Close()) })
		metrics := prometheus.NewRegistry()
		measured, err := promlimit.Wrap(store, "api", metrics)
		require.NoError(t, err)
		return limited(t, measured), promhttp.HandlerFor(metrics, promhttp.HandlerOpts{})
	}
	one, metrics := machine()
	other, _ := machine()

	assert.Equal(t, told(limited(t, admittest.Store(t, rule.String())).get("/").header), told(one.get("/").header))
	assert.Equal(t, 2, other.passes(3, "/"))
	assert.Equal(t, http.StatusTooManyRequests, one.get("/").status)

	redis.Kill()
	assert.Equal(t, 1, one.from("192.0.2.2:1").passes(1, "/"))
	page := serve(t, metrics).get("/").body
	for _, name := range []string{"sluice_down", "sluice_outages_total", "sluice_fallbacks_total"} {
		assert.Contains(t, page, name+`{limiter="api"} 1`+"\n")
	}
}
