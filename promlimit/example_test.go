package promlimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/promlimit"
)

func ExampleWrap() {
	store := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.TokenBucket{Limit: 2, Per: time.Hour})))

	measured := sluice.Must(promlimit.Wrap(store, "api", prometheus.DefaultRegisterer))
	limit := httplimit.Middleware(measured)

	defer prometheus.Unregister(measured)
	request, page := httptest.NewRequest(http.MethodGet, "/", http.NoBody), httptest.NewRecorder()
	for range 3 {
		limit(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), request)
	}
	promhttp.Handler().ServeHTTP(page, request)
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "sluice_decisions_total") || strings.HasPrefix(line, "sluice_keys{") {
			fmt.Print(line)
		}
	}
	// Output:
	// sluice_decisions_total{limiter="api",result="allowed"} 2
	// sluice_decisions_total{limiter="api",result="refused"} 1
	// sluice_keys{limiter="api"} 1
}
