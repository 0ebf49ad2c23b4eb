package recipes_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/dunglas/httpsfv"
	"github.com/realclientip/realclientip-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

// parseField reads an RFC 9651 list of one string with integer parameters.
func parseField(t *testing.T, lines []string) (name string, params map[string]int64) {
	t.Helper()
	list, err := httpsfv.UnmarshalList(lines)
	require.NoError(t, err, lines)
	require.Len(t, list, 1, lines)
	item, ok := list[0].(httpsfv.Item)
	require.True(t, ok, lines)
	name, ok = item.Value.(string)
	require.True(t, ok, lines)

	params = map[string]int64{}
	for _, key := range item.Params.Names() {
		value, _ := item.Params.Get(key)
		params[key], ok = value.(int64)
		require.True(t, ok, lines)
		require.GreaterOrEqual(t, params[key], int64(0), lines)
	}
	return name, params
}

func TestHeadersParseAsStructuredFields(t *testing.T) {
	refusals := 0
	for _, rule := range []string{
		"token-bucket 2/100ms", "token-bucket 1/366days", "token-bucket 10000000000/s", "leaky-bucket 1/1300ms capacity=1",
		"fixed-window 1000000000000/day", "sliding-window 2/m", "sliding-log 2/15m", "weighted-window 2/s",
		"token-bucket 9/s; fixed-window 2/h", "blocked",
	} {
		outer, inner := httplimit.Middleware(admittest.Frozen(t, "fixed-window 1000000000000/h")), httplimit.Middleware(admittest.Frozen(t, rule))
		server := httptest.NewServer(outer(inner(http.HandlerFunc(verify))))
		t.Cleanup(server.Close)
		for range 3 {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, http.NoBody)
			require.NoError(t, err)
			response, err := server.Client().Do(request)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())

			policyName, policy := parseField(t, response.Header.Values("RateLimit-Policy"))
			statusName, status := parseField(t, response.Header.Values("RateLimit"))
			assert.Equal(t, policyName, statusName)
			assert.Contains(t, policy, "q")
			assert.Positive(t, policy["w"])
			assert.Contains(t, status, "r")
			if wait := response.Header.Get("Retry-After"); wait != "" {
				refusals++
				assert.Equal(t, wait, strconv.FormatInt(status["t"], 10))
			}
		}
	}
	assert.Equal(t, 9, refusals)
}

func randomHop(random *rand.Rand) string {
	forms := []string{
		"10.0.0.%d", "10.0.0.%d:443", "::ffff:10.0.0.%d", "fd00::%d", "[fd00::%d]:443", "fd00::%d%%eth0",
		"198.51.100.%d", "198.51.100.%d:5000", "::ffff:198.51.100.%d", "2001:db8::%d", "[2001:db8::%d]", "[2001:db8::%d%%eth0]:5000",
		"host%d", "198.51.%d",
	}
	return fmt.Sprintf(forms[random.IntN(len(forms))], 1+random.IntN(200))
}

func TestTheClientAgreesWithRealClientIP(t *testing.T) {
	const proxy = "10.9.9.9"
	ranges, err := realclientip.AddressesAndRangesToIPNets("10.0.0.0/8", "fd00::/8")
	require.NoError(t, err)
	oracle, err := realclientip.NewRightmostTrustedRangeStrategy("X-Forwarded-For", ranges)
	require.NoError(t, err)

	store := admittest.Allowing()
	handler := httplimit.Middleware(store, httplimit.WithIPv6Prefix(128),
		httplimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")))(http.HandlerFunc(verify))

	random := rand.New(rand.NewPCG(1, 2))
	var headers []http.Header
	for range 5000 {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", http.NoBody)
		r.RemoteAddr = net.JoinHostPort(proxy, "1")
		for range random.IntN(4) {
			hops := make([]string, 1+random.IntN(4))
			for i := range hops {
				hops[i] = randomHop(random)
			}
			r.Header.Add("X-Forwarded-For", strings.Join(hops, ","+strings.Repeat(" ", random.IntN(3))))
		}
		handler.ServeHTTP(httptest.NewRecorder(), r)
		headers = append(headers, r.Header)
	}

	keys := store.Keys()
	require.Len(t, keys, len(headers))
	for i, header := range headers {
		want, _ := realclientip.SplitHostZone(cmp.Or(oracle.ClientIP(header, ""), proxy))
		require.Equal(t, want, keys[i], header)
	}
}
