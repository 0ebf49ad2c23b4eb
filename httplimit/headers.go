package httplimit

import (
	"maps"
	"net/http"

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

// ModifyResponse returns the ModifyResponse of an [net/http/httputil.ReverseProxy] that is about to answer
// on w, behind the middleware. If the upstream server reports a quota too, it keeps only the tighter of the
// two. Without it the proxy sends both, and the client gets each header twice.
func ModifyResponse(w http.ResponseWriter) func(*http.Response) error {
	own := maps.Clone(w.Header()) // the proxy clears the original when it relays a 1xx response
	return func(response *http.Response) error {
		admit.MergeUpstream(w.Header(), own, response.Header, response.StatusCode == http.StatusTooManyRequests)
		return nil
	}
}
