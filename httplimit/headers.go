package httplimit

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/clock"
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
	wall     wallClock
}

func newHeaderWriter(families Headers) *headerWriter {
	return &headerWriter{families: families, wall: wallClock{clock: clock.New(nil)}}
}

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
	a := borrowArena()
	w.report(h, a, decision, decision.ResetAfter)
	a.release()
}

// refused reports decision in place of whatever an outer middleware, which allowed, has reported.
func (w *headerWriter) refused(h http.Header, a *arena, decision *sluice.Decision) {
	if _, ok := reportedRemaining(h); ok {
		forgetReported(h)
	}
	wait := max(decision.RetryAfter, 1)
	if wait != sluice.Never {
		h[retryAfterHeader] = a.field(a.decimal(&a.retryAfter, admit.RoundUp(wait, time.Second)))
	}
	if w.families != NoHeaders {
		w.report(h, a, decision, wait)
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

func (w *headerWriter) report(h http.Header, a *arena, decision *sluice.Decision, wait time.Duration) {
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
	status := a.string(text)

	if w.families&StandardHeaders != 0 {
		h[statusHeader] = a.field(status)
		h[policyHeader] = a.field(p.policyField)
	}
	if w.families&LegacyHeaders != 0 {
		h[limitHeader] = a.field(p.capacityField)
		h[remainingHeader] = a.field(status[len(p.statusPrefix):remainingEnd])
		if wait != sluice.Never {
			h[resetHeader] = a.field(a.decimal(&a.reset, w.unixAfter(wait, decision.Rule)))
		}
	}
}

// unixAfter returns the Unix second by which wait is over.
func (w *headerWriter) unixAfter(wait time.Duration, rule sluice.Rule) int64 {
	rounding := time.Second - 1
	if window, ok := rule.(sluice.FixedWindow); ok && window.Per%time.Second == 0 {
		// The window ends on a whole second, which the time since the decision must not tip into the next.
		rounding = time.Second / 2
	}
	// A deep debt's wait can pass the year 2262, where int64 nanoseconds end.
	return int64((uint64(w.wall.sinceEpoch()+rounding) + uint64(max(wait, 0))) / uint64(time.Second))
}
