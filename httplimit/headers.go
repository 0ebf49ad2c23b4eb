package httplimit

import (
	"net/http"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
)

// Headers is a set of the header families that report a client's quota.
type Headers uint8

const (
	// StandardHeaders are RateLimit and RateLimit-Policy, of draft-ietf-httpapi-ratelimit-headers-10.
	StandardHeaders = Headers(admit.StandardHeaders)

	// LegacyHeaders are X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset (Unix seconds).
	LegacyHeaders = Headers(admit.LegacyHeaders)

	// AllHeaders is both families.
	AllHeaders = StandardHeaders | LegacyHeaders

	// NoHeaders is neither.
	NoHeaders Headers = 0
)

// report sets the quota headers for decision. An outer middleware may already have reported its own limit.
// That report stays only if this request is allowed and the outer limit is at least as tight.
func (l *Limiter) report(header http.Header, decision *sluice.Decision) {
	if outer, ok := admit.ReportedRemaining(header); ok {
		if decision.Allowed && (!l.guard.WritesHeaders() || outer <= decision.Remaining) {
			return
		}
		admit.DeleteHeaders(header)
	}
	l.guard.WriteHeaders(header, decision)
}
