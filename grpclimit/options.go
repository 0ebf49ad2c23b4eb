package grpclimit

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
)

// Option configures the interceptors. Its functions are given the call's context and full method name.
type Option func(*config)

type config struct {
	admit.Config[call]

	messageLimits []admit.Limit[call]
}

// WithKey says which calls share a quota of the first store. The default is [ByPeer].
func WithKey(key Key) Option {
	return func(c *config) { c.Limits[0].Key = key.of }
}

// WithLimit adds a limit. A call is charged to all of its limits or to none, as by
// [sluice.TakeAll]. Give each limit a store of its own.
func WithLimit(store sluice.Store, key Key) Option {
	return func(c *config) { c.Limits = append(c.Limits, admit.Limit[call]{Store: store, Key: key.of}) }
}

// WithMessageLimit charges 1 for each message that a stream receives. A refusal ends the stream with
// RESOURCE_EXHAUSTED. To slow a sender down instead, use a LeakyBucket with room for each of a
// key's streams.
func WithMessageLimit(store sluice.Store, key Key) Option {
	return func(c *config) {
		c.messageLimits = append(c.messageLimits, admit.Limit[call]{Store: store, Key: key.of})
	}
}

// WithCost sets the units that a call takes, in place of 1. A cost of 0 always passes, and a
// negative one never does.
func WithCost(cost func(ctx context.Context, method string) int64) Option {
	return func(c *config) { c.Cost = adapt(cost) }
}

// WithExempt lets the calls that exempt picks through, uncharged. It may be given many times.
func WithExempt(exempt func(ctx context.Context, method string) bool) Option {
	return func(c *config) { c.Exempt = append(c.Exempt, adapt(exempt)) }
}

// WithExemptNetworks lets clients in these networks through, uncharged. Do not list a proxy: a call
// whose client is not known counts as the proxy's own.
func WithExemptNetworks(prefixes ...netip.Prefix) Option {
	return func(c *config) { c.ExemptNetworks = append(c.ExemptNetworks, prefixes...) }
}

// WithTrustedProxies believes x-forwarded-for metadata from peers in these networks. The client is
// then the rightmost address in it that is not itself trusted, or the peer if the last 16 give none.
func WithTrustedProxies(prefixes ...netip.Prefix) Option {
	return func(c *config) { c.TrustedProxies = append(c.TrustedProxies, prefixes...) }
}

// WithTrustedUnixSocket makes a trusted proxy of any peer that has no IP address.
func WithTrustedUnixSocket() Option {
	return func(c *config) { c.TrustUnixSocket = true }
}

// WithIPv4Prefix sets how many leading bits of an IPv4 address name a client. The default is 32.
func WithIPv4Prefix(bits int) Option {
	return func(c *config) { c.Grouping.IPv4Bits = bits }
}

// WithIPv6Prefix sets how many leading bits of an IPv6 address name a client. The default is 64.
func WithIPv6Prefix(bits int) Option {
	return func(c *config) { c.Grouping.IPv6Bits = bits }
}

// WithNAT64Prefixes names your network's own RFC 6052 prefixes, so that the IPv4 clients behind a
// translator are kept apart. The well-known prefix needs no option.
func WithNAT64Prefixes(prefixes ...netip.Prefix) Option {
	return func(c *config) { c.Grouping.NAT64 = append(c.Grouping.NAT64, prefixes...) }
}

// WithShadowMode tries limits out unseen: calls are charged and decided, but none is refused or
// delayed. Refusals go to [WithDecisionHook], or without one to the log.
func WithShadowMode() Option {
	return func(c *config) { c.Shadow = true }
}

// WithFailOpen serves a call when a store gives an error, in place of failing it as UNAVAILABLE.
func WithFailOpen() Option {
	return func(c *config) { c.FailOpen = true }
}

// WithDecisionHook calls hook with each decision, on a call or a message, before acting on it.
func WithDecisionHook(hook func(ctx context.Context, method string, decision sluice.Decision)) Option {
	return func(c *config) { c.OnDecision = adaptHook(hook) }
}

// WithErrorHook calls hook with each error of a store. Without it they are logged, once a second at most.
func WithErrorHook(hook func(ctx context.Context, method string, err error)) Option {
	return func(c *config) { c.OnError = adaptHook(hook) }
}

// WithLogger logs to logger in place of [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) { c.Logger = logger }
}

func adapt[T any](f func(context.Context, string) T) func(call) T {
	if f == nil {
		return nil
	}
	return func(c call) T { return f(c.ctx, c.method) }
}

func adaptHook[T any](hook func(context.Context, string, T)) func(call, T) {
	if hook == nil {
		return nil
	}
	return func(c call, event T) { hook(c.ctx, c.method, event) }
}
