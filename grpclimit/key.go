package grpclimit

import (
	"context"
	"strings"

	"github.com/sluice/sluice/internal/admit"
)

// Key says which calls share a quota. A call that lacks its key is keyed by its address. Keys have
// the same text as in httplimit, so one store can serve both protocols.
type Key struct{ of admit.Key[call] }

// ByAddress keys by the client's address: "192.0.2.1", or for IPv6 "2001:db8::/64". It is the default.
func ByAddress() Key { return Key{admit.ByAddress[call]} }

// ByPeer is another name for [ByAddress].
func ByPeer() Key { return ByAddress() }

// Global gives all calls one quota.
func Global() Key { return Key{admit.Global[call]} }

// ByMethod keys by the full method name, such as "/shop.Cart/Add".
func ByMethod() Key { return Key{admit.ByValue(func(c call) string { return c.method })} }

// ByMetadata keys by the first value of a metadata key. A client can invent values, each with a
// fresh quota, so check them first, or limit addresses in a separate limiter, earlier in the chain. [WithLimit]
// is not enough: it charges nothing for a refused call, so invented values could still flood a Registry's lookups.
func ByMetadata(name string) Key {
	if name == "" {
		return Key{}
	}
	name = strings.ToLower(name)
	return Key{admit.ByValue(func(c call) string { return admit.First(c.metadata(name)) })}
}

// ByFunc keys by what value returns. An empty string means that the call has no key.
func ByFunc(value func(ctx context.Context, method string) string) Key {
	if value == nil {
		return Key{}
	}
	return Key{admit.ByValue(adapt(value))}
}

// Join gives each combination of parts its own quota. The address replaces a missing part.
func Join(parts ...Key) Key {
	keys := make([]admit.Key[call], len(parts))
	for i, part := range parts {
		keys[i] = part.of
	}
	return Key{admit.Join(keys)}
}

// KeyValue returns the value from which [ByMetadata], [ByMethod] or [ByFunc] made a store's key, for
// a Registry's ruleFor. It reports false for an address, a [Join], and a value over 1,024 bytes, of
// which the store sees only a digest.
func KeyValue(key string) (value string, ok bool) { return admit.Value(key) }
