package httplimit_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
)

var app = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })

// try sends n requests from 10.0.0.1, and returns the last answer. header is name, value, and so on.
func try(handler http.Handler, n int, path string, header ...string) (last *httptest.ResponseRecorder) {
	r := httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, http.NoBody)
	r.RemoteAddr = "10.0.0.1:1234"
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	for range n {
		last = httptest.NewRecorder()
		handler.ServeHTTP(last, r)
	}
	return last
}

func perHour(limit int64) sluice.Store {
	return sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingWindow{Limit: limit, Per: time.Hour})))
}

func ExampleMiddleware() {
	rule := sluice.TokenBucket{Limit: 30, Per: time.Minute}
	store := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](rule)))
	handler := httplimit.Middleware(store)(app)

	fmt.Println(try(handler, 30, "/").Code)
	refusal := try(handler, 1, "/")
	fmt.Println(refusal.Code, refusal.Header().Get("RateLimit-Policy"))
	// Output:
	// 200
	// 429 "30/60s";q=30;w=60
}

func ExampleWithTrustedProxies() {
	store := perHour(1)

	limit := httplimit.Middleware(store,
		httplimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/8")))

	for _, forwarded := range []string{"198.51.100.7", "198.51.100.8", "192.0.2.99, 198.51.100.7"} {
		fmt.Println(try(limit(app), 1, "/", "X-Forwarded-For", forwarded).Code)
	}
	// Output:
	// 200
	// 200
	// 429
}

func ExampleByRoute() {
	store, mux := perHour(1), http.NewServeMux()
	mux.Handle("GET /verify/{id}", app)
	mux.Handle("GET /about", app)

	key := httplimit.Join(httplimit.ByRoute(), httplimit.ByAddress())
	handler := httplimit.Middleware(store, httplimit.WithKey(key))(mux)

	fmt.Println(try(handler, 1, "/verify/1").Code, try(handler, 1, "/verify/2").Code, try(handler, 1, "/about").Code)
	// Output: 200 429 200
}

func cors(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "https://app.example.com")
		if r.Method == http.MethodOptions && r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != "" {
			w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE")
			w.Header().Set("Access-Control-Allow-Headers", "X-API-Key, Content-Type")
			w.WriteHeader(http.StatusNoContent)
			return
		}
		w.Header().Set("Access-Control-Expose-Headers",
			"Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset")
		next.ServeHTTP(w, r)
	})
}

func ExampleWithLimit_plans() {
	planOf := func(_ context.Context, apiKey string) (string, error) {
		return map[string]string{"k-free": "free", "k-pro": "pro"}[apiKey], nil
	}

	plans := sluice.Must(sluice.NewRegistry(func(ctx context.Context, key string) (sluice.Rule, error) {
		apiKey, ok := httplimit.KeyValue(key)
		if !ok && !strings.HasPrefix(key, "~#") { // no API key was sent; "~#" marks one over 1,024 bytes
			return sluice.SlidingWindow{Limit: 10, Per: time.Hour}, nil
		}
		plan, err := planOf(ctx, apiKey) // your database; the answer is kept for a minute
		switch {
		case err != nil:
			return nil, err
		case plan == "pro":
			return sluice.SlidingWindow{Limit: 600, Per: time.Minute}, nil
		case plan == "free":
			return sluice.SlidingWindow{Limit: 60, Per: time.Minute}, nil
		}
		return sluice.Blocked{}, nil
	}))
	addresses := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingWindow{Limit: 1000, Per: time.Minute})))
	everybody := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingWindow{Limit: 100_000, Per: time.Minute})))
	byAddress := httplimit.Middleware(addresses)
	byPlan := httplimit.Middleware(plans,
		httplimit.WithKey(httplimit.ByHeader("X-API-Key")),
		httplimit.WithLimit(everybody, httplimit.Global()),
		httplimit.WithRefusalHandler(func(w http.ResponseWriter, _ *http.Request, d sluice.Decision) {
			status := http.StatusTooManyRequests
			if d.Rule == (sluice.Blocked{}) { // the API key is unknown
				status = http.StatusUnauthorized
				w.Header().Set("WWW-Authenticate", "ApiKey")
			}
			http.Error(w, http.StatusText(status), status)
		}))
	handler := cors(byAddress(byPlan(app)))

	preflight := httptest.NewRequestWithContext(context.Background(), http.MethodOptions, "/", http.NoBody)
	preflight.RemoteAddr = "10.0.0.1:1234"
	preflight.Header = http.Header{"Origin": {"https://app.example.com"}, "Access-Control-Request-Method": {"GET"}}
	for range 20 {
		handler.ServeHTTP(httptest.NewRecorder(), preflight)
	}
	fmt.Println("after 20 preflights:", try(handler, 1, "/").Header().Get("X-RateLimit-Remaining"))

	for _, apiKey := range []string{"k-pro", "k-free", "", "invented", strings.Repeat("x", 2000)} {
		answer := try(handler, 61, "/", "X-API-Key", apiKey)
		readable := strings.Contains(answer.Header().Get("Access-Control-Expose-Headers"), "Retry-After")
		fmt.Println(answer.Code, answer.Header().Get("X-RateLimit-Limit"), readable)
	}
	// Output:
	// after 20 preflights: 9
	// 200 600 true
	// 429 60 true
	// 429 10 true
	// 401 0 true
	// 401 0 true
}

func ExampleWithReceipts() {
	generate := func(http.ResponseWriter, *http.Request) (used int64) { return 300 }

	tokens := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingWindow{Limit: 10_000, Per: time.Hour})))
	limit := httplimit.Middleware(tokens,
		httplimit.WithCost(func(*http.Request) int64 { return 4000 }), // the most that a request can use
		httplimit.WithReceipts())
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		used := generate(w, r)
		if err := httplimit.Receipts(r.Context())[0].Settle(r.Context(), used); err != nil {
			slog.Error("settling a request's cost", "error", err)
		}
	}))

	try(handler, 1, "/")
	fmt.Println(sluice.Must(tokens.Peek(context.Background(), "10.0.0.1", 0)).Remaining)
	// Output: 9700
}

//nolint:bodyclose // ModifyResponse returns a function, not a response
func ExampleModifyResponse() {
	server := httptest.NewServer(httplimit.Middleware(perHour(5))(app))
	defer server.Close()
	store, upstream := perHour(100), sluice.Must(url.Parse(server.URL))

	handler := httplimit.Middleware(store)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy := httputil.NewSingleHostReverseProxy(upstream)
		proxy.ModifyResponse = httplimit.ModifyResponse(w)
		proxy.ServeHTTP(w, r)
	}))

	fmt.Println(try(handler, 1, "/").Header().Values("X-RateLimit-Remaining"))
	// Output: [4]
}

func ExampleWithRefusalHandler() {
	store := perHour(1)

	limit := httplimit.Middleware(store,
		httplimit.WithRefusalHandler(func(w http.ResponseWriter, _ *http.Request, d sluice.Decision) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusTooManyRequests)
			_ = json.NewEncoder(w).Encode(map[string]string{"error": "over " + d.Rule.String()})
		}))

	fmt.Print(try(limit(app), 2, "/").Body)
	// Output: {"error":"over sliding-window 1/h"}
}

func ExampleTransport() {
	server := httptest.NewServer(app)
	defer server.Close()

	hosts := sluice.Must(sluice.NewKeyed[string](sluice.TokenBucket{Limit: 1, Per: time.Minute}))
	client := &http.Client{Transport: &httplimit.Transport{Store: sluice.AsStore(hosts)}}

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for range 2 {
		response, err := client.Do(sluice.Must(http.NewRequestWithContext(ctx, http.MethodGet, server.URL, http.NoBody)))
		if err != nil {
			fmt.Println("too late:", errors.Is(err, sluice.ErrWouldMissDeadline))
			return
		}
		fmt.Println(response.Status, response.Body.Close())
	}
	// Output:
	// 200 OK <nil>
	// too late: true
}
