package admit

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// globalMark tells an inner middleware that the headers report a global limit. It has no value, and
// net/http does not send such a header.
const globalMark = "Ratelimit-Global"

// oldRemaining is the name in the draft's early revisions, which many servers still send.
const oldRemaining = "Ratelimit-Remaining"

var quotaHeaders = []string{
	httpNames.status, httpNames.policy, httpNames.limit, httpNames.remaining, httpNames.reset,
	"Ratelimit-Limit", oldRemaining, "Ratelimit-Reset", globalMark,
}

// Report sets the HTTP headers of q, unless an outer middleware has reported a tighter limit there.
func (q *Quota) Report(header map[string][]string) {
	if len(header) > 0 {
		if outer := readQuota(header); outer.known {
			if !q.Replaces(&outer) {
				return
			}
			deleteQuota(header)
		}
	}
	q.Write(header, &httpNames)
	if q.global && q.known {
		header[globalMark] = nil
	}
}

// MergeUpstream leaves the tighter of two reports in upstream, the headers of a proxied response. The other
// report is in own. It deletes the quota headers of pending, to which the proxy is about to add upstream.
func MergeUpstream(pending, own, upstream map[string][]string, upstreamRefused bool) {
	ours, theirs := readQuota(own), readQuota(upstream)
	if !ours.known {
		return
	}
	deleteQuota(pending)
	if theirs.refused = upstreamRefused; theirs.Replaces(&ours) {
		return
	}
	deleteQuota(upstream)
	for _, name := range quotaHeaders {
		if values := own[name]; values != nil {
			upstream[name] = values
		}
	}
}

func deleteQuota(header map[string][]string) {
	for _, name := range quotaHeaders {
		delete(header, name)
	}
}

// readQuota returns the tightest limit that HTTP headers report.
func readQuota(header map[string][]string) (tightest Quota) {
	consider := func(remaining, seconds string) {
		if remaining == "" {
			return // a failed parse would allocate its error
		}
		if n, err := strconv.ParseInt(remaining, 10, 64); err == nil {
			wait, _ := strconv.ParseInt(cmp.Or(seconds, "0"), 10, 32)
			if next := (Quota{known: true, remaining: n, wait: time.Duration(wait) * time.Second}); next.Replaces(&tightest) {
				tightest = next
			}
		}
	}
	for _, line := range header[httpNames.status] {
		for item := range strings.SplitSeq(line, ",") {
			consider(parameter(item, "r", "remaining"), parameter(item, "t")) // revision 7 has "remaining"
		}
	}
	consider(First(header[oldRemaining]), "")
	standard := tightest.known
	consider(First(header[httpNames.remaining]), "")
	if tightest.known && !standard {
		if reset, err := strconv.ParseInt(First(header[httpNames.reset]), 10, 64); err == nil {
			tightest.wait = time.Until(time.Unix(reset, 0))
		}
	}
	_, tightest.global = header[globalMark]
	return tightest
}

// parameter returns the value that follows one of names in an item such as "30/60s";r=0;t=2.
func parameter(item string, names ...string) string {
	for pair := range strings.SplitSeq(item, ";") {
		if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); slices.Contains(names, name) {
			return value
		}
	}
	return ""
}
