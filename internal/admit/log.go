package admit

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
)

// throttledLog allows one log line a second, however many events there are.
type throttledLog struct {
	lines  *sluice.Limiter
	events atomic.Int64
}

func newThrottledLog() *throttledLog {
	return &throttledLog{lines: sluice.Must(sluice.New(sluice.TokenBucket{Limit: 1, Per: time.Second}))}
}

// due counts an event. If a line is due, it returns the number of events since the last line, else 0.
func (l *throttledLog) due() int64 {
	l.events.Add(1)
	if !l.lines.Allow() {
		return 0
	}
	return l.events.Swap(0)
}

func (g *Guard[R]) logger() *slog.Logger { return cmp.Or(g.config.Logger, slog.Default()) }

func (g *Guard[R]) report(ctx context.Context, request R, err error) {
	if g.config.OnError != nil {
		g.config.OnError(request, err)
	} else {
		g.logError(ctx, err)
	}
}

func (g *Guard[R]) logError(ctx context.Context, err error) {
	if count := g.errorLog.due(); count > 0 {
		g.logger().ErrorContext(ctx, "sluice: the rate limiter's store failed", "error", err, "count", count)
	}
}

// logShadowRefusal names the client by address, since its key may be a secret.
func (g *Guard[R]) logShadowRefusal(ctx context.Context, client string, decision *sluice.Decision) {
	if count := g.shadowLog.due(); count > 0 {
		g.logger().InfoContext(ctx, "sluice: shadow mode let through a request over its limit",
			"client", client, "rule", decision.Rule, "count", count)
	}
}

func (g *Guard[R]) warnOfProxy(peer addrkey.Address) {
	if g.warnedOfProxy.Swap(true) {
		return
	}
	name, option := "a Unix socket", "WithTrustedUnixSocket"
	if peer.IsValid() {
		name, option = peer.IP().String(), "WithTrustedProxies"
	}
	g.logger().Warn("sluice: ignoring "+g.config.ForwardedHeader+" from a private peer that is not trusted; "+
		"if it is your proxy, all its clients share one limit until you use "+option, "peer", name)
}

func (g *Guard[R]) warnOfUnreadableHeader() {
	if !g.warnedOfHeader.Swap(true) {
		g.logger().Warn("sluice: a trusted proxy sent a " + g.config.ForwardedHeader + " header with no address that can be read; " +
			"all such requests share the proxy's own limit")
	}
}
