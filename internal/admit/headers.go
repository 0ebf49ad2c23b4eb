package admit

import (
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
)

// Headers is a set of the header families that report a client's quota.
type Headers uint8

// The families. httplimit and grpclimit export and describe them.
const (
	StandardHeaders Headers = 1 << iota
	LegacyHeaders
)

// The names are in net/http's canonical form, so that they can index an http.Header directly.
const (
	statusHeader    = "Ratelimit"
	policyHeader    = "Ratelimit-Policy"
	limitHeader     = "X-Ratelimit-Limit"
	remainingHeader = "X-Ratelimit-Remaining"
	resetHeader     = "X-Ratelimit-Reset"

	remainingParam = ";r=" // in statusHeader: "30/60s";r=0;t=2
)

// WritesHeaders reports whether [Guard.WriteHeaders] can set any.
func (g *Guard[R]) WritesHeaders() bool { return g.config.Headers != 0 }

// WriteHeaders sets the headers that report decision. It sets none for a rule that has no quota.
func (g *Guard[R]) WriteHeaders(header map[string][]string, decision *sluice.Decision) {
	if !g.WritesHeaders() {
		return
	}
	p := g.policies.get(decision.Rule)
	if p == nil {
		return
	}
	wait := decision.ResetAfter
	if !decision.Allowed {
		wait = max(decision.RetryAfter, 1)
	}

	// The values share one string and one array, so that a response takes two allocations.
	buffer := append(make([]byte, 0, 128), p.statusPrefix...)
	buffer = strconv.AppendInt(buffer, min(max(decision.Remaining, 0), maxInteger), 10)
	remainingEnd, statusEnd := len(buffer), len(buffer)
	if wait != sluice.Never {
		buffer = strconv.AppendInt(append(buffer, ";t="...), RoundUp(wait, time.Second), 10)
		statusEnd = len(buffer)
		// The sum is unsigned because a long wait can pass the year 2262, where int64 nanoseconds end.
		reset := uint64(g.wall.sinceEpoch()+p.resetRounding) + uint64(max(wait, 0))
		buffer = strconv.AppendUint(buffer, reset/uint64(time.Second), 10)
	}
	text := string(buffer)
	status, remaining, reset := text[:statusEnd], text[len(p.statusPrefix):remainingEnd], text[statusEnd:]
	values := []string{status, p.text, p.capacity, remaining, reset}

	// Each slice has a capacity of 1, so a handler that appends to one header cannot overwrite the next.
	if g.config.Headers&StandardHeaders != 0 {
		header[statusHeader], header[policyHeader] = values[0:1:1], values[1:2:2]
	}
	if g.config.Headers&LegacyHeaders != 0 {
		header[limitHeader], header[remainingHeader] = values[2:3:3], values[3:4:4]
		if reset != "" {
			header[resetHeader] = values[4:5:5]
		}
	}
}

// ReportedRemaining reads back the Remaining that [Guard.WriteHeaders] put in header, if there is one.
func ReportedRemaining(header map[string][]string) (remaining int64, ok bool) {
	text := First(header[remainingHeader])
	if text == "" {
		_, text, _ = strings.Cut(First(header[statusHeader]), remainingParam)
		text, _, _ = strings.Cut(text, ";")
	}
	if text == "" {
		return 0, false // a failed parse would allocate its error
	}
	remaining, err := strconv.ParseInt(text, 10, 64)
	return remaining, err == nil
}

// DeleteHeaders removes the headers of every family.
func DeleteHeaders(header map[string][]string) {
	for _, name := range [...]string{statusHeader, policyHeader, limitHeader, remainingHeader, resetHeader} {
		delete(header, name)
	}
}

// First returns a header's first value, or "".
func First(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
