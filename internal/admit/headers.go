package admit

import (
	"strconv"
	"time"
	"unsafe"

	"github.com/sluice/sluice"
)

// Headers is a set of the header families that report a client's quota.
type Headers uint8

// The families. httplimit and grpclimit export and describe them.
const (
	StandardHeaders Headers = 1 << iota
	LegacyHeaders
)

// Names are the names of the quota headers in one protocol's own case, so that they can index its map.
type Names struct{ status, policy, limit, remaining, reset string }

// The names as net/http and gRPC hold them.
var (
	httpNames = Names{"Ratelimit", "Ratelimit-Policy", "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"}
	GRPCNames = Names{"ratelimit", "ratelimit-policy", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"}
)

// Write sets the headers that report q, if it has any.
func (q *Quota) Write(header map[string][]string, names *Names) {
	p, wait := q.policy, q.wait
	if p == nil {
		return
	}

	// The values and their text share one allocation. Longer text, which is rare, moves to a second one.
	block := new(struct {
		values [5]string
		text   [48]byte
	})
	buffer := append(block.text[:0], p.statusPrefix...)
	buffer = strconv.AppendInt(buffer, min(q.remaining, maxInteger), 10)
	remainingEnd, statusEnd := len(buffer), len(buffer)
	if wait != sluice.Never {
		buffer = strconv.AppendInt(append(buffer, ";t="...), RoundUp(wait, time.Second), 10)
		statusEnd = len(buffer)
		// The sum is unsigned because a long wait can pass the year 2262, where int64 nanoseconds end.
		reset := uint64(p.reporter.wall.sinceEpoch()+p.resetRounding) + uint64(max(wait, 0))
		buffer = strconv.AppendUint(buffer, reset/uint64(time.Second), 10)
	}
	text := unsafe.String(&buffer[0], len(buffer)) // nothing writes to buffer again
	status, remaining, reset := text[:statusEnd], text[len(p.statusPrefix):remainingEnd], text[statusEnd:]
	values := &block.values
	values[0], values[1], values[2], values[3], values[4] = status, p.text, p.limitText, remaining, reset

	// Each slice has a capacity of 1, so a handler that appends to one header cannot overwrite the next.
	if p.reporter.families&StandardHeaders != 0 {
		header[names.status], header[names.policy] = values[0:1:1], values[1:2:2]
	}
	if p.reporter.families&LegacyHeaders != 0 {
		header[names.limit], header[names.remaining] = values[2:3:3], values[3:4:4]
		if reset != "" {
			header[names.reset] = values[4:5:5]
		}
	}
}

// First returns a header's first value, or "".
func First(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
