package admit

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
)

// Outcome is what becomes of a request.
type Outcome uint8

// Only Allowed and Refused come with a Decision to tell the client of.
const (
	Allowed   Outcome = iota // serve it: it is charged, and its Delay is over
	Waived                   // serve it: it is exempt, in shadow mode, or let through an error
	Refused                  // over its limit
	Failed                   // a store gave an error, which has been reported
	Abandoned                // its context ended first
)

// Guard decides requests by one Config. It is safe for concurrent use.
type Guard[R any] struct {
	config          Config[R]
	proxies, exempt addrkey.Networks
	policies        policyCache

	errors, shadowed *throttledLog
	warnedOfProxy    atomic.Bool

	// queues is set once a LeakyBucket has been seen. Only from then on is a lone limit's charge
	// kept undoable, which allocates.
	queues atomic.Bool
}

// New returns a Guard, or what is wrong with config.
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
	return &Guard[R]{
		config: config, proxies: proxies, exempt: exempt,
		errors: newThrottledLog(), shadowed: newThrottledLog(),
	}, nil
}

// Client returns the key of the address that sent request by way of peer, and whether the request
// is subject to limits at all.
func (g *Guard[R]) Client(request R, peer addrkey.Address) (key string, limited bool) {
	if g.proxies.Contains(peer) || g.config.TrustUnixSocket && !peer.IsValid() {
		peer = addrkey.Forwarded(peer, g.config.Forwarded(request), g.proxies)
	} else if !g.warnedOfProxy.Load() && isInternal(peer.IP()) && len(g.config.Forwarded(request)) > 0 {
		g.warnOfProxy(peer)
	}
	if g.exempt.Contains(peer) {
		return "", false
	}
	for _, exempt := range g.config.Exempt {
		if exempt(request) {
			return "", false
		}
	}
	return g.config.Grouping.Key(peer), true
}

// sharedSpace is RFC 6598's range, which many clusters and overlay networks use inside.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

func isInternal(ip netip.Addr) bool {
	return !ip.IsValid() || ip.IsPrivate() || ip.IsLoopback() || ip.IsLinkLocalUnicast() || sharedSpace.Contains(ip)
}

// Admit charges request to every limit or to none, and sleeps out its Delay. The Decision goes to
// *decision, as returning it through each layer would cost more than making it.
func (g *Guard[R]) Admit(ctx context.Context, request R, client string, decision *sluice.Decision) Outcome {
	var undo sluice.Undo
	var err error
	if limits := g.config.Limits; len(limits) == 1 && !g.queues.Load() {
		limit := &limits[0]
		*decision, err = limit.Store.Take(ctx, limit.Key(request, client), limit.cost(request, g.cost(request)))
	} else {
		*decision, undo, err = g.takeAll(ctx, request, client)
	}
	if err != nil {
		return g.failed(ctx, request, err)
	}

	if !g.queues.Load() && canDelay(decision) {
		g.queues.Store(true)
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
			g.logShadowed(ctx, client, decision)
		}
		return Waived
	case !decision.Allowed:
		return Refused
	case decision.Delay > 0 && !sleep(ctx, decision):
		g.undo(ctx, request, undo)
		return Abandoned
	}
	return Allowed
}

func (g *Guard[R]) cost(request R) int64 {
	if g.config.Cost == nil {
		return 1
	}
	return g.config.Cost(request)
}

func (l *Limit[R]) cost(request R, usual int64) int64 {
	if l.Cost == nil {
		return usual
	}
	return l.Cost(request)
}

func (g *Guard[R]) takeAll(ctx context.Context, request R, client string) (sluice.Decision, sluice.Undo, error) {
	var few [4]sluice.Claim
	claims, usual := few[:0], g.cost(request)
	for i := range g.config.Limits {
		limit := &g.config.Limits[i]
		claims = append(claims, sluice.Claim{Store: limit.Store, Key: limit.Key(request, client), N: limit.cost(request, usual)})
	}
	return sluice.TakeAllWithUndo(ctx, claims...)
}

// undo takes a charge back. The Undo is nil if the charge was made before [Guard.delays] was set.
func (g *Guard[R]) undo(ctx context.Context, request R, undo sluice.Undo) {
	if undo == nil {
		return
	}
	if err := undo(ctx); err != nil {
		g.report(ctx, request, err)
	}
}

func (g *Guard[R]) failed(ctx context.Context, request R, err error) Outcome {
	// A client that hangs up is no fault of the store's. Nor may it get past a limit that way.
	abandoned := ctx.Err() != nil
	if !abandoned || !errors.Is(err, context.Canceled) {
		g.report(ctx, request, err)
	}
	switch {
	case g.config.Shadow:
		return Waived
	case abandoned:
		return Abandoned
	case g.config.FailOpen:
		return Waived
	}
	return Failed
}
