package httplimit

import (
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
)

// noStore keeps a cache from giving one client's refusal to others.
const noStore = "no-store"

var refusalBody = []byte(http.StatusText(http.StatusTooManyRequests) + "\n")

func (l *Limiter) answerRefusal(w http.ResponseWriter, r *http.Request, verdict *admit.Verdict) {
	header := w.Header()
	dropOuterHeaders(header)
	verdict.Quota.Report(header)
	values := []string{"text/plain; charset=utf-8", noStore, ""} // one allocation for all three headers
	header["Cache-Control"] = values[1:2:2]
	if wait := verdict.Decision.RetryAfter; wait != sluice.Never {
		values[2] = strconv.FormatInt(max(admit.RoundUp(wait, time.Second), 1), 10)
		header["Retry-After"] = values[2:]
	}
	if l.config.refuse != nil {
		l.config.refuse(w, r, verdict.Decision)
		return
	}
	// Under overload this is the hot path, and http.Error would double its cost.
	header["Content-Type"] = values[:1:1]
	w.WriteHeader(http.StatusTooManyRequests)
	_, _ = w.Write(refusalBody) // fails only if the client has disconnected
}

func unavailable(w http.ResponseWriter, _ *http.Request) {
	dropOuterHeaders(w.Header())
	w.Header().Set("Cache-Control", noStore)
	http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
}

// dropOuterHeaders deletes what outer middleware may have set for the handler's response: its length, and
// the headers that a CDN or nginx can obey in place of Cache-Control.
func dropOuterHeaders(header http.Header) {
	if len(header) == 0 {
		return
	}
	for _, name := range [...]string{
		"Content-Length", "Expires", "X-Accel-Expires", "Surrogate-Control", "Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control",
	} {
		delete(header, name)
	}
}
