package sluice_test

import (
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

func parsed(text string) sluice.Rule { return sluice.Must(sluice.ParseRule(text)) }

func parsedRules(texts ...string) (rules []sluice.Rule) {
	for _, text := range texts {
		rules = append(rules, parsed(text))
	}
	return rules
}

// eachKindAndAll returns a rule of each kind at one rate, and an All in which that rate is the tightest.
func eachKindAndAll(limit int64, per time.Duration) []sluice.Rule {
	return append(conformance.EachKind(limit, per), sluice.All{
		sluice.TokenBucket{Limit: 2 * limit, Per: per},
		sluice.SlidingWindow{Limit: limit, Per: per, Slots: 4},
	})
}

func withLimit(rule sluice.Rule, limit int64) sluice.Rule {
	return conformance.Edit(rule, func(s *spec.Spec) { s.Limit = limit })
}

// only returns the rules that are wanted.
func only(wanted func(sluice.Rule) bool, rules []sluice.Rule) []sluice.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(rule sluice.Rule) bool { return !wanted(rule) })
}

func isBucket(rule sluice.Rule) bool    { return conformance.SpecOf(rule).Kind.Bucket }
func isWindow(rule sluice.Rule) bool    { return !isBucket(rule) }
func neverDelays(rule sluice.Rule) bool { return !conformance.SpecOf(rule).Kind.Delays }
func isLockFree(rule sluice.Rule) bool  { return !is[sluice.SlidingLog](rule) }

func is[R sluice.Rule](rule sluice.Rule) bool {
	_, ok := rule.(R)
	return ok
}
