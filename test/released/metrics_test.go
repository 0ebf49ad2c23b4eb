package released

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/promlimit"
)

// scrape returns the samples on the metrics page, without the histograms' buckets.
func scrape(t *testing.T, registry *prometheus.Registry) []string {
	t.Helper()
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", http.NoBody))
	return slices.DeleteFunc(strings.Split(page.Body.String(), "\n"), func(line string) bool {
		return strings.HasPrefix(line, "#") || strings.Contains(line, "_bucket{")
	})
}

func TestMetrics(t *testing.T) {
	registry := prometheus.NewRegistry()
	measured := sluice.Must(promlimit.Wrap(perHour(2), "api", registry))
	assert.Equal(t, []int{200, 200, 429}, threeStatuses(t, httplimit.Middleware(measured)(app)))

	_, err := promlimit.Wrap(perHour(2), "api", registry)
	require.Error(t, err, "a name can be registered once")

	failing := sluice.Must(promlimit.Wrap(failingStore(), "failing", nil))
	registry.MustRegister(failing)
	require.ErrorIs(t, failing.WaitN(t.Context(), "key", 1), errDatabase)

	undone := sluice.Must(promlimit.Wrap(perHour(10), "undone", registry))
	loseARace(t, undone)

	assert.Subset(t, scrape(t, registry), []string{
		`sluice_decisions_total{limiter="api",result="allowed"} 2`,
		`sluice_decisions_total{limiter="api",result="refused"} 1`,
		`sluice_call_duration_seconds_count{limiter="api",operation="take"} 3`,
		`sluice_keys{limiter="api"} 1`,
		`sluice_keys_dropped_at_cap_total{limiter="api"} 0`,
		`sluice_errors_total{limiter="failing",operation="wait"} 1`,
		`sluice_wait_duration_seconds_count{limiter="failing"} 1`,
		`sluice_undos_total{limiter="undone"} 1`,
	})
}

func TestAMeasuredStoreHasEveryVerb(t *testing.T) {
	checkVerbs(t, sluice.Must(promlimit.Wrap(newStore(tenADay), "api", nil)))
}

// reportingStore is a user's Store with every method that the metrics page says is read at a scrape.
type reportingStore struct{ sluice.Store }

func (reportingStore) Len() int            { return 2 }
func (reportingStore) Stats() sluice.Stats { return sluice.Stats{Keys: 2, DroppedAtCap: 3} }
func (reportingStore) Outages() uint64     { return 4 }
func (reportingStore) Down() bool          { return true }
func (reportingStore) Fallbacks() uint64   { return 5 }

func TestMetricsReadFromTheStore(t *testing.T) {
	registry := prometheus.NewRegistry()
	sluice.Must(promlimit.Wrap(reportingStore{perHour(1)}, "api", registry))
	assert.Subset(t, scrape(t, registry), []string{
		`sluice_keys{limiter="api"} 2`,
		`sluice_keys_dropped_at_cap_total{limiter="api"} 3`,
		`sluice_outages_total{limiter="api"} 4`,
		`sluice_down{limiter="api"} 1`,
		`sluice_fallbacks_total{limiter="api"} 5`,
	})
}
