package httplimit

import (
	"net/http"

	"github.com/sluice/sluice/internal/admit"
)

// Key says which requests share a quota. A request that lacks its key is keyed by its address.
// A value that a client sends never has the same key as an address.
type Key struct {
	of      admit.Key[*http.Request]
	byRoute bool
}

// ByAddress keys by the client's address: "192.0.2.1", or for IPv6 "2001:db8::/64". It is the default.
func ByAddress() Key { return Key{of: admit.ByAddress[*http.Request]} }

// Global gives all requests one quota.
func Global() Key { return Key{of: admit.Global[*http.Request]} }

// ByHeader keys by a header's first value. A client can invent values, each with a fresh quota, so
// check them first, or limit addresses in a separate, outer [Middleware]. [WithLimit] is not enough: it
// charges nothing for a refused request, so invented values could still flood a Registry's lookups.
func ByHeader(name string) Key {
	switch name = http.CanonicalHeaderKey(name); name {
	case "":
		return Key{}
	case "Host": // net/http moves this one out of the header
		return ByFunc(func(r *http.Request) string { return r.Host })
	}
	return ByFunc(func(r *http.Request) string { return admit.First(r.Header[name]) })
}

// ByRoute keys by the pattern that matches the request, such as "GET /verify/{id}". It works inside
// a router that sets [http.Request.Pattern], and directly around an [http.ServeMux]. With other
// middleware in between, use [ByRouteOf].
func ByRoute() Key {
	return Key{of: admit.ByValue(func(r *http.Request) string { return r.Pattern }), byRoute: true}
}

// ByRouteOf keys by the pattern of mux that matches the request, wherever the middleware is installed.
func ByRouteOf(mux *http.ServeMux) Key {
	if mux == nil {
		return Key{}
	}
	return ByFunc(func(r *http.Request) string { return patternIn(mux, r) })
}

func patternIn(mux *http.ServeMux, r *http.Request) string {
	if r.Method == http.MethodConnect {
		return "" // for a CONNECT that it redirects, ServeMux gives the client's own path as the pattern
	}
	_, pattern := mux.Handler(r)
	return pattern
}

// ByFunc keys by what value returns. An empty string means that the request has no key.
func ByFunc(value func(*http.Request) string) Key {
	if value == nil {
		return Key{}
	}
	return Key{of: admit.ByValue(value)}
}

// Join gives each combination of parts its own quota. The address replaces a missing part.
func Join(parts ...Key) Key {
	keys, byRoute := make([]admit.Key[*http.Request], len(parts)), false
	for i, part := range parts {
		keys[i], byRoute = part.of, byRoute || part.byRoute
	}
	return Key{of: admit.Join(keys), byRoute: byRoute}
}

// KeyValue returns the value from which [ByHeader], [ByRoute] or [ByFunc] made a store's key, for a
// Registry's ruleFor. It reports false for an address, a [Join], and a value over 1,024 bytes, of
// which the store sees only a digest.
func KeyValue(key string) (value string, ok bool) { return admit.Value(key) }
