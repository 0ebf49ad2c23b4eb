package httplimit

import (
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
)

// Option configures [Middleware] and [New]. A nil Option does nothing.
type Option func(*config)

type config struct {
	admit.Config[*http.Request]

	byRoute bool // some key needs the request's Pattern
	refuse  func(http.ResponseWriter, *http.Request, sluice.Decision)
}

// WithKey says which requests share a quota of the first store. The default is [ByAddress].
func WithKey(key Key) Option {
	return func(c *config) { c.Limits[0].Key, c.byRoute = key.of, c.byRoute || key.byRoute }
}

// WithLimit adds a limit. A request is charged to all of its limits or to none, as by
// [sluice.TakeAll]. Give each limit a store of its own.
func WithLimit(store sluice.Store, key Key) Option { return WithLimitAndCost(store, key, nil) }

// WithLimitAndCost is [WithLimit] for a limit that has its own cost, in place of that of [WithCost].
func WithLimitAndCost(store sluice.Store, key Key, cost func(*http.Request) int64) Option {
	return func(c *config) {
		c.Limits = append(c.Limits, admit.Limit[*http.Request]{Store: store, Key: key.of, Cost: cost})
		c.byRoute = c.byRoute || key.byRoute
	}
}

// WithCost sets the units that a request takes, in place of 1. A cost of 0 always passes, and a
// negative one never does.
func WithCost(cost func(*http.Request) int64) Option {
	return func(c *config) { c.Cost = cost }
}

// WithExempt serves a request without charging it if exempt returns true. It may be given many times.
func WithExempt(exempt func(*http.Request) bool) Option {
	return func(c *config) { c.Exempt = append(c.Exempt, exempt) }
}

// WithExemptNetworks serves clients in these networks without charging them. Do not list a proxy: a
// request whose client is not known counts as the proxy's own.
func WithExemptNetworks(prefixes ...netip.Prefix) Option {
	return func(c *config) { c.ExemptNetworks = append(c.ExemptNetworks, prefixes...) }
}

// WithTrustedProxies reads X-Forwarded-For from peers in these networks. The client is then the
// rightmost address in it that is not itself trusted, or the peer if the last 16 entries have none.
func WithTrustedProxies(prefixes ...netip.Prefix) Option {
	return func(c *config) { c.TrustedProxies = append(c.TrustedProxies, prefixes...) }
}

// WithTrustedUnixSocket treats any peer that has no IP address as a trusted proxy.
func WithTrustedUnixSocket() Option {
	return func(c *config) { c.TrustUnixSocket = true }
}

// WithForwardedHeader reads another header in place of X-Forwarded-For: Forwarded (RFC 7239),
// CloudFront-Viewer-Address, or any list of addresses, such as X-Real-IP. The trusted proxies must
// overwrite that header or append to it.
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

// WithMaxDelay refuses a request that a LeakyBucket would delay for longer than longest, and does not charge
// it. The default is 30 seconds, or less if the server's own timeouts are shorter. A delay that would reach
// the deadline of the request's context is always refused.
func WithMaxDelay(longest time.Duration) Option {
	return func(c *config) { c.MaxDelay, c.ServerTimeout = longest, nil }
}

// WithReceipts puts each request's receipts in its context, where the handler finds them with [Receipts].
func WithReceipts() Option {
	return func(c *config) { c.Receipts = true }
}

// WithHeaders chooses the quota headers. The default is [AllHeaders]. A refusal has Retry-After regardless.
func WithHeaders(headers Headers) Option {
	return func(c *config) { c.Headers = admit.Headers(headers) }
}

// WithRefusalHandler answers refused requests. The headers are already set; refuse writes the
// status and the body.
func WithRefusalHandler(refuse func(http.ResponseWriter, *http.Request, sluice.Decision)) Option {
	return func(c *config) { c.refuse = refuse }
}

// WithShadowMode tests limits without affecting clients: requests are charged, but none is refused or
// delayed, and no header is set. Refusals go to [WithDecisionHook], or without one to the log.
func WithShadowMode() Option {
	return func(c *config) { c.Shadow = true }
}

// WithFailOpen serves a request when a store returns an error, in place of answering 503.
func WithFailOpen() Option {
	return func(c *config) { c.FailOpen = true }
}

// WithDecisionHook calls hook with each decision, before acting on it.
func WithDecisionHook(hook func(*http.Request, sluice.Decision)) Option {
	return func(c *config) { c.OnDecision = hook }
}

// WithErrorHook calls hook with each error of a store. Without it they are logged, once a second at most.
func WithErrorHook(hook func(*http.Request, error)) Option {
	return func(c *config) { c.OnError = hook }
}

// WithLogger logs to logger in place of [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) { c.Logger = logger }
}
