package httplimit

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
)

// Headers is a set of the header families that tell a client of its quota.
type Headers uint8

const (
	// StandardHeaders are RateLimit and RateLimit-Policy, of draft-ietf-httpapi-ratelimit-headers-10.
	StandardHeaders Headers = 1 << iota

	// LegacyHeaders are X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset (Unix seconds).
	LegacyHeaders

	// AllHeaders is both families.
	AllHeaders = StandardHeaders | LegacyHeaders

	// NoHeaders is neither.
	NoHeaders Headers = 0
)

// The names are in net/http's canonical form, so they index a Header directly and Get finds them.
const (
	statusHeader     = "Ratelimit"
	policyHeader     = "Ratelimit-Policy"
	limitHeader      = "X-Ratelimit-Limit"
	remainingHeader  = "X-Ratelimit-Remaining"
	resetHeader      = "X-Ratelimit-Reset"
	retryAfterHeader = "Retry-After"
)

// The draft's syntax: `"30/60s";q=30;w=60` for the policy and `"30/60s";r=0;t=2` for the status.
const (
	nameFormat     = `"%d/%ds"`
	policyFormat   = "%s;q=%d;w=%d"
	remainingParam = ";r="
	waitParam      = ";t="

	maxInteger = 999_999_999_999_999 // of RFC 9651
)

func newPolicy(q quota) *policy {
	limit, seconds := q.inWholeSeconds()
	limit = min(limit, maxInteger)
	name := fmt.Sprintf(nameFormat, limit, seconds)
	return &policy{
		quota:         q,
		policyField:   fmt.Sprintf(policyFormat, name, limit, seconds),
		statusPrefix:  name + remainingParam,
		capacityField: strconv.FormatInt(q.capacity, 10),
	}
}

type headerWriter struct {
	families Headers
	policies policyCache
}

func newHeaderWriter(families Headers) *headerWriter { return &headerWriter{families: families} }

// allowed reports decision, unless an outer middleware has reported one as tight.
func (w *headerWriter) allowed(h http.Header, decision *sluice.Decision) {
	if w.families == NoHeaders {
		return
	}
	if outer, ok := reportedRemaining(h); ok {
		if outer <= decision.Remaining {
			return
		}
		forgetReported(h)
	}
	w.report(h, decision, decision.ResetAfter)
}

// refused reports decision in place of whatever an outer middleware, which allowed, has reported.
func (w *headerWriter) refused(h http.Header, decision *sluice.Decision) {
	if _, ok := reportedRemaining(h); ok {
		forgetReported(h)
	}
	wait := max(decision.RetryAfter, 1)
	if wait != sluice.Never {
		h[retryAfterHeader] = []string{strconv.FormatInt(admit.RoundUp(wait, time.Second), 10)}
	}
	if w.families != NoHeaders {
		w.report(h, decision, wait)
	}
}

func forgetReported(h http.Header) {
	for _, name := range [...]string{statusHeader, policyHeader, limitHeader, remainingHeader, resetHeader} {
		delete(h, name)
	}
}

func reportedRemaining(h http.Header) (int64, bool) {
	if len(h) == 0 {
		return 0, false
	}
	text := first(h[remainingHeader])
	if text == "" {
		_, text, _ = strings.Cut(first(h[statusHeader]), remainingParam)
		text, _, _ = strings.Cut(text, ";")
	}
	if text == "" {
		return 0, false
	}
	remaining, err := strconv.ParseInt(text, 10, 64)
	return remaining, err == nil
}

// report allocates twice: all the fields are cut from one string, and their slices from one array.
// Nothing that a handler could write to is shared between responses.
func (w *headerWriter) report(h http.Header, decision *sluice.Decision, wait time.Duration) {
	q, ok := quotaOf(decision.Rule)
	if !ok {
		return
	}
	p := w.policies.get(q)

	var room [96]byte
	text := append(room[:0], p.statusPrefix...)
	text = strconv.AppendInt(text, min(max(decision.Remaining, 0), maxInteger), 10)
	remainingEnd := len(text)
	if wait != sluice.Never {
		text = strconv.AppendInt(append(text, waitParam...), admit.RoundUp(wait, time.Second), 10)
	}
	statusEnd := len(text)
	if wait != sluice.Never && w.families&LegacyHeaders != 0 {
		text = strconv.AppendInt(text, unixAfter(wait, decision.Rule), 10)
	}
	all := string(text)

	fields := []string{all[:statusEnd], p.policyField, p.capacityField, all[len(p.statusPrefix):remainingEnd], all[statusEnd:]}
	if w.families&StandardHeaders != 0 {
		h[statusHeader], h[policyHeader] = fields[0:1:1], fields[1:2:2]
	}
	if w.families&LegacyHeaders != 0 {
		h[limitHeader], h[remainingHeader] = fields[2:3:3], fields[3:4:4]
		if wait != sluice.Never {
			h[resetHeader] = fields[4:5:5]
		}
	}
}

// unixAfter returns the Unix second by which wait is over.
func unixAfter(wait time.Duration, rule sluice.Rule) int64 {
	rounding := time.Second - 1
	if window, ok := rule.(sluice.FixedWindow); ok && window.Per%time.Second == 0 {
		// The window ends on a whole second, which the time since the decision must not tip into the next.
		rounding = time.Second / 2
	}
	return time.Now().Add(wait).Add(rounding).Unix()
}
