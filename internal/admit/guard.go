package admit

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
	"github.com/sluice/sluice/internal/clock"
)

// Outcome says what to do with a request.
type Outcome uint8

// Only Allowed and Refused come with a Verdict to report to the client.
const (
	Allowed  Outcome = iota // serve it: it is charged, and its Delay is over
	Bypassed                // serve it: shadow mode is on, or a store failed and FailOpen is set
	Refused                 // it is over its limit
	Failed                  // a store returned an error, which has been reported
	Ended                   // its context ended first
)

// Verdict is what [Guard.Admit] found. Admit fills it in place, because copying it through each layer would
// cost more than making it.
type Verdict struct {
	Decision sluice.Decision // of all the limits together
	Quota    Quota
	Receipts []sluice.Receipt // set if Config.Receipts is, and the request was charged and is to be served

	// LateDelay is the Delay that the request would have had, if it was refused because that is too long.
	LateDelay time.Duration
}

// Guard applies one Config to requests. It is safe for concurrent use.
type Guard[R any] struct {
	config   Config[R]
	syntax   addrkey.Syntax
	reporter reporter
	queues   queues

	errorLog, shadowLog           *throttledLog
	warnedOfProxy, warnedOfHeader atomic.Bool
}

// New returns a Guard, or an error if config is invalid.
func New[R any](config Config[R]) (*Guard[R], error) {
	if err := config.normalize(); err != nil {
		return nil, err
	}
	g := &Guard[R]{config: config, syntax: addrkey.SyntaxOf(config.ForwardedHeader), errorLog: newThrottledLog(), shadowLog: newThrottledLog()}
	g.reporter = reporter{families: config.Headers, maxDelay: config.MaxDelay, wall: wallClock{clock: clock.New(nil)}}
	g.queues.onError = func(err error) { g.logError(context.Background(), err) }
	return g, nil
}

// Client returns the key of the client's address. The client is peer, unless peer is a trusted proxy.
// If the request is exempt, limited is false.
func (g *Guard[R]) Client(request R, peer addrkey.Address) (key string, limited bool) {
	if g.config.TrustedProxies.Contains(peer) || g.config.TrustUnixSocket && !peer.IsValid() {
		var readable bool
		if peer, readable = g.syntax.Client(peer, g.forwarded(request), g.config.TrustedProxies); !readable {
			g.warnOfUnreadableHeader()
		}
	} else if !g.warnedOfProxy.Load() && isInternal(peer.IP()) && len(g.forwarded(request)) > 0 {
		g.warnOfProxy(peer)
	}
	if g.config.ExemptNetworks.Contains(peer) || slices.ContainsFunc(g.config.Exempt, func(exempt func(R) bool) bool { return exempt(request) }) {
		return "", false
	}
	return g.config.Grouping.Key(peer), true
}

func (g *Guard[R]) forwarded(request R) []string {
	return g.config.HeaderValues(request, g.config.ForwardedHeader)
}

// sharedSpace is the shared address space of RFC 6598, which many clusters and overlay networks use.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

func isInternal(ip netip.Addr) bool {
	return !ip.IsValid() || ip.IsPrivate() || ip.IsLoopback() || ip.IsLinkLocalUnicast() || sharedSpace.Contains(ip)
}

// Admit charges request to every limit or to none, and then sleeps for its Delay. The verdict must be zero.
func (g *Guard[R]) Admit(ctx context.Context, request R, client string, verdict *Verdict) Outcome {
	// Up to this many limits take no allocation.
	const few = 3
	limits := g.config.Limits
	claims, results := make([]sluice.Claim, 0, few), make([]sluice.Result, 0, few)
	cost := costOf(request, g.config.Cost, 1)
	for i := range limits {
		limit := &limits[i]
		claims = append(claims, sluice.Claim{Store: limit.Store, Key: limit.Key(request, client), N: costOf(request, limit.Cost, cost)})
	}
	c := charge{claims: claims, results: slices.Grow(results, len(limits))[:len(limits)]}

	errBefore := ctx.Err()
	if err := g.take(ctx, request, &c, verdict); err != nil {
		if IsStoreFailure(ctx, errBefore, err) {
			g.report(ctx, request, err)
		}
		return g.outcomeOfError(ctx)
	}
	if g.config.OnDecision != nil {
		g.config.OnDecision(request, verdict.Decision)
	}
	return g.act(ctx, request, client, &c, verdict)
}

// act carries out a decision.
func (g *Guard[R]) act(ctx context.Context, request R, client string, c *charge, verdict *Verdict) Outcome {
	allowed := verdict.Decision.Allowed
	if allowed && g.config.Receipts {
		verdict.Receipts = c.receipts()
	}
	if g.config.Shadow {
		if !allowed && g.config.OnDecision == nil {
			g.logShadowRefusal(ctx, client, &verdict.Decision)
		}
		return Bypassed
	}
	if !allowed || g.config.Headers != 0 {
		g.reporter.choose(c, &verdict.Quota)
	}
	if !allowed {
		return Refused
	}
	if c.waiters != nil {
		if g.config.BeforeDelay != nil && verdict.Decision.Delay > 0 {
			g.config.BeforeDelay(request)
		}
		waited, ok := c.wait(ctx)
		if !ok {
			g.giveBack(ctx, request, c)
			return Ended
		}
		verdict.Quota.Age(waited)
	}
	return Allowed
}

func costOf[R any](request R, cost func(R) int64, otherwise int64) int64 {
	if cost == nil {
		return otherwise
	}
	return cost(request)
}

func (g *Guard[R]) outcomeOfError(ctx context.Context) Outcome {
	switch {
	case g.config.Shadow:
		return Bypassed
	case ctx.Err() != nil: // before FailOpen, or a client could pass any limit by disconnecting
		return Ended
	case g.config.FailOpen:
		return Bypassed
	}
	return Failed
}

// IsStoreFailure reports whether err, from a call to a store, is a failure of the store. It is not if the
// caller cancelled, or if ctx had already ended with errBefore when the call began. A deadline that
// passes during the call does count, since the store was too slow.
func IsStoreFailure(ctx context.Context, errBefore, err error) bool {
	cancelled := errors.Is(err, context.Canceled) && ctx.Err() != nil
	return err != nil && !cancelled && !errors.Is(err, errBefore)
}
