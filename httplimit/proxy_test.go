package httplimit_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

//nolint:bodyclose // ModifyResponse returns a function, not a response
func TestAReverseProxyReportsOnlyTheTighterLimit(t *testing.T) {
	const ours = `- "5/60s";r=4;t=60 "5/60s";q=5;w=60 5 4`
	limitedBy := func(rule string) http.Handler { return httplimit.Middleware(admittest.Frozen(t, rule))(ok) }
	answering := func(status int, header http.Header) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			maps.Copy(w.Header(), header)
			w.WriteHeader(status)
		})
	}
	for name, c := range map[string]struct {
		upstream http.Handler
		want     string
	}{
		"a looser limit":  {limitedBy("fixed-window 100/h"), ours},
		"a tighter limit": {limitedBy("fixed-window 2/h"), `- "2/3600s";r=1;t=3600 "2/3600s";q=2;w=3600 2 1`},
		"no limit":        {answering(http.StatusOK, nil), ours},
		"a bare refusal":  {answering(http.StatusTooManyRequests, http.Header{"Retry-After": {"9"}}), `9 - - - -`},
		"legacy headers":  {answering(http.StatusOK, http.Header{"X-Ratelimit-Remaining": {"1"}}), `- - - - 1`},
		"a list":          {answering(http.StatusOK, http.Header{"Ratelimit": {`"a";r=50;t=1, "b"; r=2; t=9`}}), `- "a";r=50;t=1, "b"; r=2; t=9 - - -`},
		"revision 7":      {answering(http.StatusOK, http.Header{"Ratelimit": {`limit=9, remaining=2, reset=5`}}), `- limit=9, remaining=2, reset=5 - - -`},
		"nonsense":        {answering(http.StatusOK, http.Header{"X-Ratelimit-Remaining": {"many"}}), ours},
	} {
		upstream := httptest.NewServer(c.upstream)
		t.Cleanup(upstream.Close)
		s := serve(t, httplimit.Middleware(admittest.Frozen(t, "fixed-window 5/m"))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			proxy := httputil.NewSingleHostReverseProxy(sluice.Must(url.Parse(upstream.URL)))
			proxy.Transport, proxy.ModifyResponse = upstream.Client().Transport, httplimit.ModifyResponse(w)
			proxy.ServeHTTP(w, r)
		})))
		assert.Equal(t, c.want, quotaHeaders(s.get("/").header), name)
	}
}
