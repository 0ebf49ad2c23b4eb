package admit

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
	"github.com/sluice/sluice/internal/clock"
)

// Outcome says what to do with a request.
type Outcome uint8

// Only Allowed and Refused come with a Decision to report to the client.
const (
	Allowed  Outcome = iota // serve it: it is charged, and its Delay is over
	Bypassed                // serve it: shadow mode is on, or a store failed and FailOpen is set
	Refused                 // it is over its limit
	Failed                  // a store returned an error, which has been reported
	Ended                   // its context ended first
)

// Guard applies one Config to requests. It is safe for concurrent use.
type Guard[R any] struct {
	config   Config[R]
	syntax   addrkey.Syntax
	policies policyCache
	wall     wallClock

	errorLog, shadowLog           *throttledLog
	warnedOfProxy, warnedOfHeader atomic.Bool
}

// New returns a Guard, or an error if config is invalid.
func New[R any](config Config[R]) (*Guard[R], error) {
	if err := config.normalize(); err != nil {
		return nil, err
	}
	return &Guard[R]{config: config, syntax: addrkey.SyntaxOf(config.ForwardedHeader), wall: wallClock{clock: clock.New(nil)}, errorLog: newThrottledLog(), shadowLog: newThrottledLog()}, nil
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

// Admit charges request to every limit or to none, and then sleeps for its Delay. It stores the Decision
// in *decision, because copying one through each layer would cost more than making it.
func (g *Guard[R]) Admit(ctx context.Context, request R, client string, decision *sluice.Decision) Outcome {
	errBefore := ctx.Err()
	results, err := g.take(ctx, request, client, decision)
	if err != nil {
		if IsStoreFailure(ctx, errBefore, err) {
			g.report(ctx, request, err)
		}
		return g.outcomeOfError(ctx)
	}

	if decision.Allowed && decision.Delay > 0 && refuseIfLate(ctx, decision) {
		g.undo(ctx, request, results)
	}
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
	case decision.Delay > 0 && !sleep(ctx, decision):
		g.undo(ctx, request, results)
		return Ended
	}
	return Allowed
}

func costOf[R any](request R, cost func(R) int64, otherwise int64) int64 {
	if cost == nil {
		return otherwise
	}
	return cost(request)
}

func (g *Guard[R]) take(ctx context.Context, request R, client string, decision *sluice.Decision) (results []sluice.Result, err error) {
	claims, cost := make([]sluice.Claim, 0, 4), costOf(request, g.config.Cost, 1)
	for _, limit := range g.config.Limits {
		claims = append(claims, sluice.Claim{Store: limit.Store, Key: limit.Key(request, client), N: costOf(request, limit.Cost, cost)})
	}
	results = make([]sluice.Result, len(claims))
	*decision, err = sluice.TakeEach(ctx, claims, results)
	return results, err
}

func (g *Guard[R]) undo(ctx context.Context, request R, results []sluice.Result) {
	for i := range results {
		if err := results[i].Receipt.Settle(ctx, 0); err != nil {
			g.report(ctx, request, err)
		}
	}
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
