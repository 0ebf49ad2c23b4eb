package http_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/httprate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
	"github.com/sluice/sluice/httplimit"
)

const (
	clients = 1000

	// Each client's limit for a period: far more than a run can use, or used up at once.
	period = time.Hour
	plenty = 100_000_000
	scarce = 1
)

func limitFor(path harness.Path) int {
	if path == harness.Admit {
		return plenty
	}
	return scarce
}

func newStore(path harness.Path) sluice.Store {
	return sluice.AsStore(harness.Must(sluice.NewKeyed[string](sluice.TokenBucket{Limit: int64(limitFor(path)), Per: period})))
}

// An implementation limits next for each client address, with its default headers on.
type implementation struct {
	name string
	wrap func(path harness.Path, next http.Handler) http.Handler
}

func ours(name string, opts ...httplimit.Option) implementation {
	return implementation{name, func(path harness.Path, next http.Handler) http.Handler {
		return httplimit.Middleware(newStore(path), opts...)(next)
	}}
}

var (
	defaults = ours("sluice")
	// httprate sends only the three X-RateLimit headers.
	legacyOnly = ours("sluice-legacy-headers", httplimit.WithHeaders(httplimit.LegacyHeaders))
	proxied    = ours("sluice", httplimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/8")))

	threeLimits = implementation{"sluice", func(path harness.Path, next http.Handler) http.Handler {
		return httplimit.Middleware(newStore(path),
			httplimit.WithLimit(newStore(path), httplimit.ByHeader("X-Api-Key")),
			httplimit.WithLimit(newStore(path), httplimit.Global()))(next)
	}}
	peer = implementation{"httprate", func(path harness.Path, next http.Handler) http.Handler {
		return httprate.LimitBy(limitFor(path), period, func(r *http.Request) (string, error) {
			host, _, err := net.SplitHostPort(r.RemoteAddr)
			return httprate.CanonicalizeIP(host), err
		})(next)
	}}
	none = implementation{"none", func(_ harness.Path, next http.Handler) http.Handler { return next }}
)

var app = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })

// A clientSource makes r come from the i-th client.
type clientSource func(r *http.Request, i int)

func ipv4(r *http.Request, i int) {
	r.RemoteAddr = fmt.Sprintf("198.18.%d.%d:%d", i/250, i%250+1, 40000+i)
}

func ipv6(r *http.Request, i int) {
	r.RemoteAddr = fmt.Sprintf("[2001:db8:85a3:%x:1319:8a2e:370:7348]:%d", i, 40000+i)
}

func withAPIKey(r *http.Request, i int) {
	ipv4(r, i)
	r.Header.Set("X-Api-Key", fmt.Sprintf("key_%032x", i))
}

// forwarded has the proxy add a line to the forged entries that the client sent.
func forwarded(forged int) clientSource {
	line := strings.Repeat("192.0.2.1,", forged) + "192.0.2.1"
	return func(r *http.Request, i int) {
		ipv4(r, i)
		r.Header["X-Forwarded-For"] = []string{line, r.RemoteAddr + ", 10.0.0.2"}
		r.RemoteAddr = "10.0.0.1:40000"
	}
}

// sink is a minimal ResponseWriter.
type sink struct {
	header http.Header
	status int
}

func (s *sink) Header() http.Header         { return s.header }
func (s *sink) Write(p []byte) (int, error) { return len(p), nil }
func (s *sink) WriteHeader(status int)      { s.status = status }

func handlerLoop(handler http.Handler, source clientSource) harness.Loop {
	requests := make([]*http.Request, clients)
	for i := range requests {
		requests[i] = httptest.NewRequest(http.MethodGet, "/", http.NoBody)
		requests[i].Header = http.Header{"User-Agent": {"bench"}, "Accept": {"*/*"}, "Accept-Encoding": {"gzip"}}
		source(requests[i], i)
	}
	loop := func(first, n int) (admitted int) {
		w := &sink{header: http.Header{}}
		for i := first; i < first+n; i++ {
			clear(w.header)
			handler.ServeHTTP(w, requests[i%clients])
			if w.status == http.StatusOK {
				admitted++
			}
		}
		return admitted
	}
	loop(0, clients) // makes each key known, and uses up a scarce limit
	return loop
}

func BenchmarkHTTP(b *testing.B) {
	var rows []harness.Row
	add := func(workload string, path harness.Path, loop func(http.Handler) harness.Loop, impls ...implementation) {
		for _, impl := range impls {
			rows = append(rows, harness.Row{
				Name:  fmt.Sprintf("%s/path=%s/impl=%s", workload, path, impl.name),
				Build: func() harness.Sampler { return harness.Throughput(path, loop(impl.wrap(path, app))) },
			})
		}
	}
	from := func(source clientSource) func(http.Handler) harness.Loop {
		return func(handler http.Handler) harness.Loop { return handlerLoop(handler, source) }
	}
	add("via=handler/client=ipv4", harness.Admit, from(ipv4), defaults, peer, none)
	add("via=handler/client=ipv4", harness.Refuse, from(ipv4), defaults, peer)
	add("via=handler/client=ipv6", harness.Admit, from(ipv6), defaults, peer)
	add("via=handler/client=proxied", harness.Admit, from(forwarded(0)), proxied)
	add("via=handler/client=proxied-1MB", harness.Admit, from(forwarded(100_000)), proxied)
	add("via=handler/client=three-limits", harness.Admit, from(withAPIKey), threeLimits)
	add("via=server/client=ipv4", harness.Admit, func(handler http.Handler) harness.Loop { return serverLoop(b, handler) },
		defaults, legacyOnly, peer, none)
	harness.Compare(b, rows...)
}
