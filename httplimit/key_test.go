package httplimit_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

const xff = "X-Forwarded-For"

func TestTheKeyOfAnAddress(t *testing.T) {
	nat64 := httplimit.WithNAT64Prefixes(netip.MustParsePrefix("2001:db8:46::/96"))
	for _, c := range []struct {
		peer   string
		header []string
		option httplimit.Option
		want   string
	}{
		{peer: "198.51.100.7:50001", want: "198.51.100.7"},
		{peer: "198.51.100.7:50002", want: "198.51.100.7"},
		{peer: "[2001:db8:1:2::1]:1", want: "2001:db8:1:2::/64"},
		{peer: "[2001:db8:1:2::2]:1", want: "2001:db8:1:2::/64"},
		{peer: "[::ffff:192.0.2.1]:1", want: "192.0.2.1"},
		{peer: "192.0.2.1:1", want: "192.0.2.1"},
		{peer: "[::ffff:192.0.2.2]:1", want: "192.0.2.2"},
		{peer: "[64:ff9b::192.0.2.3]:1", want: "192.0.2.3"},
		{peer: "@", want: "unknown"},
		{"[2001:db8:1:2::2]:1", nil, httplimit.WithIPv6Prefix(48), "2001:db8:1::/48"},
		{"192.0.2.1:1", nil, httplimit.WithIPv4Prefix(24), "192.0.2.0/24"},
		{"[2001:db8:46::192.0.2.4]:1", nil, nat64, "192.0.2.4"},

		{proxyPeer, []string{xff, "192.0.2.1", xff, "198.51.100.7, 10.0.0.2"}, trustProxy, "198.51.100.7"},
		{proxyPeer, []string{xff, "198.51.100.7:50001"}, trustProxy, "198.51.100.7"},
		{proxyPeer, []string{xff, "198.51.100.7:50002"}, trustProxy, "198.51.100.7"},
		{proxyPeer, []string{xff, "[fe80::1%eth0]:5"}, trustProxy, "fe80::/64"},
		{proxyPeer, []string{xff, "nonsense"}, trustProxy, "10.0.0.1"},
		{proxyPeer, nil, trustProxy, "10.0.0.1"},
		{"[::ffff:10.0.0.1]:1", []string{xff, "198.51.100.7"}, trustProxy, "198.51.100.7"},
		{clientPeer, []string{xff, "198.51.100.7"}, trustProxy, client},
		{"[2002:a00:1::]:1", []string{xff, "198.51.100.7"}, trustProxy, "10.0.0.1"},
		{"@", []string{xff, "198.51.100.7"}, httplimit.WithTrustedUnixSocket(), "198.51.100.7"},
		{clientPeer, []string{xff, "198.51.100.7"}, httplimit.WithTrustedUnixSocket(), client},
	} {
		store := admittest.Allowing()
		limited(t, store, c.option).from(c.peer).get("/", c.header...)
		assert.Equal(t, []string{c.want}, store.Keys(), "%s %v", c.peer, c.header)
	}
}

func TestTheKeyOfARealPeer(t *testing.T) {
	store := admittest.Allowing()
	server := httptest.NewServer(httplimit.Middleware(store)(ok))
	defer server.Close()
	(&site{t: t, server: server}).get("/")
	host, _, err := net.SplitHostPort(server.Listener.Addr().String())
	require.NoError(t, err)
	assert.Equal(t, []string{host}, store.Keys())
}

func TestForwardedForIsIgnoredByDefault(t *testing.T) {
	var log admittest.Log
	store := admittest.Allowing()
	s := limited(t, store, httplimit.WithLogger(log.Logger()))
	for i := range 5 {
		s.get("/", xff, fmt.Sprintf("198.51.100.%d", i))
	}
	assert.Equal(t, slices.Repeat([]string{client}, 5), store.Keys())
	s.from(proxyPeer).get("/")
	assert.Empty(t, log.Lines(), "neither a public peer nor a private one without the header looks like a proxy")

	s.passes(3, "/", xff, "198.51.100.7")
	require.Len(t, log.Lines(), 1)
	assert.Regexp(t, "WARN.*WithTrustedProxies.*peer=10.0.0.1", log.Lines()[0])
}

func TestAnotherForwardedHeader(t *testing.T) {
	store := admittest.Allowing()
	limited(t, store, trustProxy, httplimit.WithForwardedHeader("x-real-ip")).
		from(proxyPeer).get("/", xff, "192.0.2.9", "X-Real-IP", "198.51.100.7")
	assert.Equal(t, []string{"198.51.100.7"}, store.Keys())
}

func TestForwardedAndCloudFrontsHeaderAreRead(t *testing.T) {
	for _, c := range []struct{ name, value, want string }{
		{"Forwarded", `for=192.0.2.9, for=198.51.100.7;proto=https`, "198.51.100.7"},
		{"forwarded", `for="[2001:db8:1:2::1]:4711", for=10.0.0.2`, "2001:db8:1:2::/64"},
		{"CloudFront-Viewer-Address", "2001:db8:1:2:3:4:5:6:46532", "2001:db8:1:2::/64"},
		{"CloudFront-Viewer-Address", "2001:db8::a:b:c:d:443", "2001:db8::/64"},
	} {
		store := admittest.Allowing()
		limited(t, store, trustProxy, httplimit.WithForwardedHeader(c.name)).from(proxyPeer).get("/", c.name, c.value)
		assert.Equal(t, []string{c.want}, store.Keys(), c.value)
	}
}

func TestAnUnreadableForwardedHeaderIsLoggedOnce(t *testing.T) {
	var log admittest.Log
	s := limited(t, admittest.Allowing(), trustProxy, httplimit.WithLogger(log.Logger())).from(proxyPeer)
	s.get("/")
	s.get("/", xff, "10.0.0.2")
	assert.Empty(t, log.Lines(), "a proxy may make requests of its own")

	s.passes(3, "/", xff, "for=198.51.100.7")
	require.Len(t, log.Lines(), 1)
	assert.Regexp(t, "WARN.*X-Forwarded-For header with no address", log.Lines()[0])
}

// Only the end of the header is read, whatever the rest holds. The benchmarks measure the time.
func TestAHugeForwardedFor(t *testing.T) {
	store := admittest.Allowing()
	s := limited(t, store, trustProxy).from(proxyPeer)
	s.get("/", xff, strings.Repeat("192.0.2.9,", 100_000)+"198.51.100.7")
	s.get("/", xff, "198.51.100.7"+strings.Repeat(", 10.0.0.2", 100_000))
	s.get("/", xff, "198.51.100.7"+strings.Repeat(",", 1_000_000))
	s.get("/", xff, strings.Repeat("1", 1_000_000))
	assert.Equal(t, []string{"198.51.100.7", "10.0.0.1", "10.0.0.1", "10.0.0.1"}, store.Keys())
}

func TestAHeaderCannotSpendAnAddressQuota(t *testing.T) {
	s := limited(t, admittest.Frozen(t, "token-bucket 2/h"), httplimit.WithKey(httplimit.ByHeader("x-api-key")))
	assert.Equal(t, 2, s.from("198.51.100.7:1").passes(3, "/", "X-API-Key", client))
	assert.Equal(t, 0, s.from("198.51.100.8:1").passes(1, "/", "X-API-Key", client))
	assert.Equal(t, 2, s.from(clientPeer).passes(3, "/"))
	assert.Equal(t, 0, s.passes(1, "/", "X-API-Key", ""), "an empty value is no key")
	assert.Equal(t, 2, s.from("192.0.2.2:1").passes(3, "/"))
}

func TestTheTextOfEachKey(t *testing.T) {
	user := httplimit.ByFunc(func(r *http.Request) string { return r.URL.Query().Get("user") })
	for want, key := range map[string]httplimit.Key{
		"alice":                user,
		client:                 httplimit.ByAddress(),
		"~global":              httplimit.Global(),
		"example.com":          httplimit.ByHeader("host"),
		"~5:alice~9:" + client: httplimit.Join(user, httplimit.ByHeader("Absent")),
	} {
		store := admittest.Allowing()
		httplimit.Middleware(store, httplimit.WithKey(key))(ok).
			ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?user=alice", http.NoBody))
		assert.Equal(t, []string{want}, store.Keys())
	}
}

func TestJoinedKeysAreUnambiguous(t *testing.T) {
	key := httplimit.Join(httplimit.ByHeader("A"), httplimit.ByHeader("B"))
	s := limited(t, admittest.Frozen(t, "token-bucket 1/h"), httplimit.WithKey(key))
	for _, parts := range [][2]string{{"aa", "b"}, {"a", "ab"}, {"a:", "b"}, {"a", ":b"}} {
		assert.Equal(t, 1, s.passes(2, "/", "A", parts[0], "B", parts[1]), parts)
	}
}

func TestARouteIsKeyedByItsPattern(t *testing.T) {
	const pattern = "GET /verify/{id}"
	type middleware = func(httplimit.Key) func(http.Handler) http.Handler
	route := func(pattern string, handler http.Handler) *http.ServeMux {
		mux := http.NewServeMux()
		mux.Handle(pattern, handler)
		return mux
	}
	for name, build := range map[string]func(middleware) http.Handler{
		"inside": func(by middleware) http.Handler { return route(pattern, by(httplimit.ByRoute())(ok)) },
		"around": func(by middleware) http.Handler { return by(httplimit.ByRoute())(route(pattern, ok)) },
		"between two": func(by middleware) http.Handler {
			return route("/", by(httplimit.ByRoute())(route(pattern, ok)))
		},
		"around other middleware": func(by middleware) http.Handler {
			mux := route(pattern, ok)
			return by(httplimit.ByRouteOf(mux))(http.MaxBytesHandler(mux, 1))
		},
	} {
		store := admittest.Allowing()
		s := serve(t, build(func(key httplimit.Key) func(http.Handler) http.Handler {
			return httplimit.Middleware(store, httplimit.WithKey(key))
		}))
		s.get("/verify/1")
		s.get("/verify/2")
		assert.Equal(t, []string{pattern, pattern}, store.Keys(), name)
	}
}

func TestAPathIsNeverARouteKey(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/files/{id}/", ok)
	store := admittest.Allowing()
	handler := httplimit.Middleware(store, httplimit.WithKey(httplimit.ByRoute()))(mux)
	for _, line := range [][2]string{{"GET", "/missing"}, {"CONNECT", "/files/1"}, {"GET", "/files/1"}, {"GET", "//files/1/"}} {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), line[0], line[1], http.NoBody))
	}
	assert.Equal(t, []string{client, client, "/files/{id}/", "/files/{id}/"}, store.Keys())
}
