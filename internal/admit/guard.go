package admit

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/textproto"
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
	config          Config[R]
	proxies, exempt addrkey.Networks
	policies        policyCache
	wall            wallClock

	errorLog, shadowLog *throttledLog
	warnedOfProxy       atomic.Bool

	// delays is set once a rule that delays requests has been seen. Until then a single limit is charged
	// without an Undo, which would allocate.
	delays atomic.Bool
}

// New returns a Guard, or an error if config is invalid.
func New[R any](config Config[R]) (*Guard[R], error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	proxies, err := addrkey.NewNetworks(config.TrustedProxies...)
	if err != nil {
		return nil, fmt.Errorf("trusted proxies: %w", err)
	}
	exempt, err := addrkey.NewNetworks(config.ExemptNetworks...)
	if err != nil {
		return nil, fmt.Errorf("exempt networks: %w", err)
	}
	config.ForwardedHeader = textproto.CanonicalMIMEHeaderKey(config.ForwardedHeader)
	return &Guard[R]{
		config: config, proxies: proxies, exempt: exempt, wall: wallClock{clock: clock.New(nil)},
		errorLog: newThrottledLog(), shadowLog: newThrottledLog(),
	}, nil
}

// Client returns the key of the client's address. The client is peer, unless peer is a trusted proxy.
// If the request is exempt, limited is false.
func (g *Guard[R]) Client(request R, peer addrkey.Address) (key string, limited bool) {
	if g.proxies.Contains(peer) || g.config.TrustUnixSocket && !peer.IsValid() {
		peer = addrkey.Forwarded(peer, g.forwarded(request), g.proxies)
	} else if !g.warnedOfProxy.Load() && isInternal(peer.IP()) && len(g.forwarded(request)) > 0 {
		g.warnOfProxy(peer)
	}
	if g.exempt.Contains(peer) || slices.ContainsFunc(g.config.Exempt, func(exempt func(R) bool) bool { return exempt(request) }) {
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
	var undo sluice.Undo
	var err error
	errBefore, cost := ctx.Err(), costOf(request, g.config.Cost, 1)
	if limits := g.config.Limits; len(limits) == 1 && !g.delays.Load() {
		limit := &limits[0]
		*decision, err = limit.Store.Take(ctx, limit.Key(request, client), costOf(request, limit.Cost, cost))
	} else {
		*decision, undo, err = g.takeAll(ctx, request, client, cost)
	}
	if err != nil {
		if IsStoreFailure(ctx, errBefore, err) {
			g.report(ctx, request, err)
		}
		return g.outcomeOfError(ctx)
	}

	if !g.delays.Load() && canDelay(decision) {
		g.delays.Store(true)
	}
	if decision.Allowed && decision.Delay > 0 && refuseIfLate(ctx, decision) {
		g.undo(ctx, request, undo)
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
		g.undo(ctx, request, undo)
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

func (g *Guard[R]) takeAll(ctx context.Context, request R, client string, cost int64) (sluice.Decision, sluice.Undo, error) {
	claims := make([]sluice.Claim, 0, 4)
	for _, limit := range g.config.Limits {
		claims = append(claims, sluice.Claim{Store: limit.Store, Key: limit.Key(request, client), N: costOf(request, limit.Cost, cost)})
	}
	return sluice.TakeAllWithUndo(ctx, claims...)
}

// undo takes a charge back. The Undo is nil if the charge was made before g.delays was set.
func (g *Guard[R]) undo(ctx context.Context, request R, undo sluice.Undo) {
	if undo == nil {
		return
	}
	if err := undo(ctx); err != nil {
		g.report(ctx, request, err)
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
