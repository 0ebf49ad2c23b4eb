package grpclimit

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/sluice/sluice/internal/admit"
)

// Headers is a set of the header families that report a client's quota. They have httplimit's names, in
// lower case, and its values. They are sent as trailers, because a client does not retry a call once it
// has received headers, and even an allowed call may fail in its handler.
type Headers uint8

const (
	// StandardHeaders are ratelimit and ratelimit-policy.
	StandardHeaders = Headers(admit.StandardHeaders)

	// LegacyHeaders are x-ratelimit-limit, x-ratelimit-remaining and x-ratelimit-reset.
	LegacyHeaders = Headers(admit.LegacyHeaders)

	// AllHeaders is both families.
	AllHeaders = StandardHeaders | LegacyHeaders

	// NoHeaders is neither.
	NoHeaders Headers = 0
)

// report is the tightest quota of one call. A trailer that has been set cannot be read or replaced, so
// chained limiters share a report through the context, and the one that made it sends it as the call ends.
type report struct {
	mu      sync.Mutex // an interceptor between two limiters may run the inner one on another goroutine
	quota   admit.Quota
	decided time.Time
}

type reportKey struct{}

// newReport adds a report to ctx. It returns nil if l sends no headers, or an outer limiter has added one.
func (l *Limiter) newReport(ctx context.Context) (context.Context, *report) {
	if l.config.Headers == 0 || ctx.Value(reportKey{}) != nil {
		return ctx, nil
	}
	r := new(report)
	return context.WithValue(ctx, reportKey{}, r), r
}

// reportQuota puts quota in the call's report, if there is one, unless that holds a tighter one.
func reportQuota(ctx context.Context, quota *admit.Quota) {
	r, ok := ctx.Value(reportKey{}).(*report)
	if !ok {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.age()
	if quota.Replaces(&r.quota) {
		r.quota = *quota
	}
}

// age makes the quota's wait count from the present.
func (r *report) age() {
	now := time.Now()
	r.quota.Age(now.Sub(r.decided))
	r.decided = now
}

// send does nothing if r is nil.
func (r *report) send(ctx context.Context) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.age()
	trailer := metadata.MD{}
	r.quota.Write(trailer, &admit.GRPCNames)
	setTrailer(ctx, trailer)
}
