package grpclimit

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
)

// Option configures the interceptors. A nil Option does nothing. The functions that options take are
// given the call's context and full method name.
type Option func(*config)

type config struct {
	admit.Config[call]

	messageLimits []admit.Limit[call]
	refuse        func(context.Context, string, sluice.Decision) error
}

// WithKey says which calls share a quota of the first store. The default is [ByAddress].
func WithKey(key Key) Option {
	return func(c *config) { c.Limits[0].Key = key.of }
}

// WithLimit adds a limit. A call is charged to all of its limits or to none, as by
// [sluice.TakeAll]. Give each limit a store of its own.
func WithLimit(store sluice.Store, key Key) Option { return WithLimitAndCost(store, key, nil) }

// WithLimitAndCost is [WithLimit] for a limit that has its own cost, in place of that of [WithCost].
func WithLimitAndCost(store sluice.Store, key Key, cost func(ctx context.Context, method string) int64) Option {
	return func(c *config) {
		c.Limits = append(c.Limits, admit.Limit[call]{Store: store, Key: key.of, Cost: adapt(cost)})
	}
}

// WithMessageLimit charges 1 for each message that a stream receives. A refusal ends the stream with
// RESOURCE_EXHAUSTED. To slow a sender down instead, use a LeakyBucket whose Capacity is more than
// the number of streams that share a key.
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

// WithExempt serves a call without charging it if exempt returns true. It may be given many times.
func WithExempt(exempt func(ctx context.Context, method string) bool) Option {
	return func(c *config) { c.Exempt = append(c.Exempt, adapt(exempt)) }
}

// WithExemptNetworks serves clients in these networks without charging them. Do not list a proxy: a
// call whose client is not known counts as the proxy's own.
func WithExemptNetworks(prefixes ...netip.Prefix) Option {
	return func(c *config) { c.ExemptNetworks = append(c.ExemptNetworks, prefixes...) }
}

// WithTrustedProxies reads x-forwarded-for metadata from peers in these networks. The client is then the
// rightmost address in it that is not itself trusted, or the peer if the last 16 entries have none.
func WithTrustedProxies(prefixes ...netip.Prefix) Option {
	return func(c *config) { c.TrustedProxies = append(c.TrustedProxies, prefixes...) }
}

// WithTrustedUnixSocket treats any peer that has no IP address as a trusted proxy.
func WithTrustedUnixSocket() Option {
	return func(c *config) { c.TrustUnixSocket = true }
}

// WithForwardedHeader reads another metadata key in place of x-forwarded-for: forwarded (RFC 7239),
// cloudfront-viewer-address, or any list of addresses, such as x-real-ip. The trusted proxies must
// overwrite that key or append to it.
func WithForwardedHeader(name string) Option {
	return func(c *config) { c.ForwardedHeader = name }
}

// WithIPv4Prefix sets how many leading bits of an IPv4 address identify a client. The default is 32.
func WithIPv4Prefix(bits int) Option {
	return func(c *config) { c.Grouping.IPv4Bits = bits }
}

// WithIPv6Prefix sets how many leading bits of an IPv6 address identify a client. The default is 64.
func WithIPv6Prefix(bits int) Option {
	return func(c *config) { c.Grouping.IPv6Bits = bits }
}

// WithNAT64Prefixes lists your network's own RFC 6052 prefixes, so that each IPv4 client behind a
// translator has its own key. The well-known prefix needs no option.
func WithNAT64Prefixes(prefixes ...netip.Prefix) Option {
	return func(c *config) { c.Grouping.NAT64 = append(c.Grouping.NAT64, prefixes...) }
}

// WithMaxDelay refuses a call that a LeakyBucket would delay for longer than longest, and does not charge it.
// The default is 30 seconds. A delay that would reach the call's deadline is always refused. Only the
// deadline bounds the delay of a stream's message.
func WithMaxDelay(longest time.Duration) Option {
	return func(c *config) { c.MaxDelay = longest }
}

// WithReceipts puts each call's receipts in its context, where the handler finds them with [Receipts].
func WithReceipts() Option {
	return func(c *config) { c.Receipts = true }
}

// WithHeaders chooses the quota headers, which are sent as trailers. The default is [NoHeaders]. A
// refusal has the pushback trailer regardless.
func WithHeaders(headers Headers) Option {
	return func(c *config) { c.Headers = admit.Headers(headers) }
}

// WithRefusalHandler replaces the error of a refused call or message with the one that refuse returns.
// The trailers are still sent. If refuse returns nil, the call fails with the default error.
func WithRefusalHandler(refuse func(ctx context.Context, method string, decision sluice.Decision) error) Option {
	return func(c *config) { c.refuse = refuse }
}

// WithShadowMode tests limits without affecting clients: calls are charged, but none is refused or
// delayed, and no trailer is set. Refusals go to [WithDecisionHook], or without one to the log.
func WithShadowMode() Option {
	return func(c *config) { c.Shadow = true }
}

// WithFailOpen serves a call when a store returns an error, in place of failing it as UNAVAILABLE.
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
