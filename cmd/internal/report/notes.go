package report

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/sluice/sluice/cmd/internal/accesslog"
	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/cmd/internal/replay"
	"github.com/sluice/sluice/internal/addrkey"
)

// notes returns a warning for each property of the log that could make its figures misleading.
func notes(log accesslog.Log, key accesslog.Key, results []replay.Result) []string {
	found := []string{}
	if skip := log.FirstSkip; log.Skipped > 0 {
		found = append(found, fmt.Sprintf("Skipped %s. The first is line %d of %s: %s.", counted(log.Skipped, "unreadable line"), skip.Line, skip.File, skip.Reason))
	}
	if len(log.Empty) > 0 {
		found = append(found, fmt.Sprintf("%s had no requests. The first is %s.", counted(len(log.Empty), "file"), log.Empty[0]))
	}
	if direct := log.Requests() - log.Forwarded; key.Source == accesslog.ByForwarded && direct > 0 {
		found = append(found, counted(direct, "request")+" had no forwarded address, and counted against the peer's.")
	}
	if count, example := nonAddresses(log.Table, key); count > 0 && count < log.Clients() {
		found = append(found, fmt.Sprintf("%s among the addresses had other text, such as “%s”, which is used as the key unchanged.", counted(count, "client"), shortKey(example)))
	}
	if a, b, ok := lookalikes(log.Table); ok {
		found = append(found, fmt.Sprintf("Keys such as “%s” and “%s” differ only in letter case, Unicode form or end punctuation. "+
			"They count as two clients, as they would in a limiter.", shortKey(a), shortKey(b)))
	}
	resolution := log.Resolution()
	if i := slices.IndexFunc(results, func(r replay.Result) bool { return replay.TooCoarse(resolution, r.Rule) }); i >= 0 {
		found = append(found, fmt.Sprintf("The log's times go in steps of %s, coarser than %s needs. "+
			"Requests within one step count as simultaneous, so the figures are rough. Log finer times, or try a rule with a longer period.",
			duration(resolution), results[i].Rule))
	}
	return found
}

// nonAddresses counts the keys that should be an address or a network and are not, and returns the least.
func nonAddresses(table *arrivals.Table, key accesslog.Key) (count int, least string) {
	if key.Source != accesslog.ByAddress && key.Source != accesslog.ByForwarded {
		return 0, ""
	}
	for c := range table.Clients() {
		name := table.Key(c)
		if address, _, _ := strings.Cut(name, "/"); !addrkey.Parse(address).IsValid() {
			if count++; count == 1 || name < least {
				least = name
			}
		}
	}
	return count, least
}

// lookalikes finds two keys that a person would read as the same. Of several pairs it returns the first
// in sorted order, since clients are numbered differently from run to run.
func lookalikes(table *arrivals.Table) (a, b string, found bool) {
	fold := func(key string) string { return strings.ToLower(strings.Trim(norm.NFKC.String(key), ".,;")) }
	consider := func(x, y string) {
		if x, y = min(x, y), max(x, y); x != y && (!found || x < a || x == a && y < b) {
			a, b, found = x, y, true
		}
	}
	// Of any pair, at least one is changed by folding. In a log of addresses none is.
	leastChanged := map[string]string{}
	for c := range table.Clients() {
		key := table.Key(c)
		if folded := fold(key); folded != key {
			if other, seen := leastChanged[folded]; !seen || key < other {
				leastChanged[folded] = key
			}
		}
	}
	for c := 0; c < table.Clients() && len(leastChanged) > 0; c++ {
		key := table.Key(c)
		if other, seen := leastChanged[fold(key)]; seen {
			consider(key, other)
		}
	}
	return a, b, found
}
