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

	// needsReceipts is clear while there is one limit, and it has shown no rule that delays. Such a charge is
	// never given back, and taking it with a receipt would add a third to the cost of a request.
	needsReceipts atomic.Bool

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
	g.needsReceipts.Store(config.Receipts || len(config.Limits) > 1)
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
	if g.needsReceipts.Load() {
		return g.admitWithReceipts(ctx, request, client, verdict)
	}
	limit, errBefore := &g.config.Limits[0], ctx.Err()
	key, cost := limit.Key(request, client), costOf(request, limit.Cost, costOf(request, g.config.Cost, 1))
	var err error
	if verdict.Decision, err = limit.Store.Take(ctx, key, cost); err != nil {
		return g.fail(ctx, request, errBefore, err)
	}
	if canDelay(&verdict.Decision) {
		g.needsReceipts.Store(true)
		c := chargeWithoutReceipt(sluice.Claim{Store: limit.Store, Key: key, N: cost}, verdict.Decision)
		return g.finish(ctx, request, client, c, verdict)
	}
	g.reporter.describe(key, &verdict.Decision, &verdict.Quota)
	return g.announce(ctx, request, client, &verdict.Decision)
}

func (g *Guard[R]) admitWithReceipts(ctx context.Context, request R, client string, verdict *Verdict) Outcome {
	const few = 3 // up to this many limits take no allocation
	limits, cost := g.config.Limits, costOf(request, g.config.Cost, 1)
	claims, results := make([]sluice.Claim, 0, few), make([]sluice.Result, 0, few)
	for _, limit := range limits {
		claims = append(claims, sluice.Claim{Store: limit.Store, Key: limit.Key(request, client), N: costOf(request, limit.Cost, cost)})
	}
	c := charge{claims: claims, results: slices.Grow(results, len(limits))[:len(limits)]}
	errBefore := ctx.Err()
	if err := g.take(ctx, request, &c, verdict); err != nil {
		return g.fail(ctx, request, errBefore, err)
	}
	return g.finish(ctx, request, client, &c, verdict)
}

// finish is the rest of Admit, once the stores have decided.
func (g *Guard[R]) finish(ctx context.Context, request R, client string, c *charge, verdict *Verdict) Outcome {
	if verdict.Decision.Allowed && (verdict.Decision.Delay > 0 || c.waiters != nil) {
		g.queueOrRefuse(ctx, request, c, verdict)
	}
	if verdict.Decision.Allowed && g.config.Receipts {
		verdict.Receipts = c.receipts()
	}
	g.reporter.choose(c, &verdict.Quota)
	outcome := g.announce(ctx, request, client, &verdict.Decision)
	if outcome != Allowed || c.waiters == nil {
		return outcome
	}
	if g.config.BeforeDelay != nil {
		g.config.BeforeDelay(request)
	}
	waited, ok := c.wait(ctx)
	if !ok {
		g.giveBack(ctx, request, c)
		return Ended
	}
	verdict.Quota.Age(waited)
	return Allowed
}

// announce passes decision to the hook or the log, and returns its Outcome.
func (g *Guard[R]) announce(ctx context.Context, request R, client string, decision *sluice.Decision) Outcome {
	if g.config.OnDecision != nil {
		g.config.OnDecision(request, *decision)
	}
	switch {
	case g.config.Shadow:
		if !decision.Allowed && g.config.OnDecision == nil {
			g.logShadowRefusal(ctx, client, decision)
		}
		return Bypassed
	case !decision.Allowed:
		return Refused
	}
	return Allowed
}

func costOf[R any](request R, cost func(R) int64, otherwise int64) int64 {
	if cost == nil {
		return otherwise
	}
	return cost(request)
}

// fail reports a store's error, and returns its Outcome. The context's error before the call was errBefore.
func (g *Guard[R]) fail(ctx context.Context, request R, errBefore, err error) Outcome {
	if IsStoreFailure(ctx, errBefore, err) {
		g.report(ctx, request, err)
	}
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
