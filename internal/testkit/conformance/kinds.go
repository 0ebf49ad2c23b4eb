package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
)

// StatefulKinds returns the rows of the table of kinds, without Unlimited and Blocked.
func StatefulKinds() []*spec.Kind {
	return slices.DeleteFunc(slices.Clone(spec.Kinds()), (*spec.Kind).Stateless)
}

// EachKind returns a rule of each stateful kind, at one rate and with its defaults.
func EachKind(limit int64, per time.Duration) (rules []sluice.Rule) {
	for _, kind := range StatefulKinds() {
		rules = append(rules, ruleOf(spec.Spec{Kind: kind, Limit: limit, Per: per}))
	}
	return rules
}

// SpecOf returns the Spec of a rule that is not an All, with its defaults filled in.
func SpecOf(rule sluice.Rule) spec.Spec { return asWritten(rule).WithDefaults() }

// Edit returns a rule that is not an All, with a change made to its Spec. A change to a field that the rule
// lacks has no effect.
func Edit(rule sluice.Rule, change func(*spec.Spec)) sluice.Rule {
	s := asWritten(rule)
	change(&s)
	return ruleOf(s)
}

func asWritten(rule sluice.Rule) spec.Spec {
	s, ok := spec.AsWritten(rule)
	if !ok {
		panic(fmt.Sprintf("conformance: %T is not in the table of kinds", rule))
	}
	return s
}

func ruleOf(s spec.Spec) sluice.Rule { return s.Rule().(sluice.Rule) }

var largestOneWord = []spec.Spec{{Limit: 1e10, Per: time.Second}, {Limit: 1e12, Per: day}, {Limit: 999_999_999_989, Per: day}}

// largestRules lists, by the name of each kind, the largest rules that every store must accept.
var largestRules = map[string][]spec.Spec{
	"token-bucket":    largestOneWord,
	"leaky-bucket":    largestOneWord,
	"fixed-window":    largestOneWord,
	"sliding-window":  {{Limit: 1e9, Per: time.Second}, {Limit: 1e9, Per: day}, {Limit: 1e7, Per: time.Second, Slots: 1000}},
	"weighted-window": {{Limit: 1e9, Per: time.Second}, {Limit: 1e9, Per: day}},
	"sliding-log":     {{Limit: 10_000, Per: time.Minute}},
}

func largestOf(kind *spec.Kind) []spec.Spec {
	largest, ok := largestRules[kind.Name]
	if !ok {
		panic(fmt.Sprintf("conformance: the kind %q has no bounds: add it to largestRules", kind.Name))
	}
	return largest
}

// maxLimit returns the highest Limit to draw for a kind.
func maxLimit(kind *spec.Kind) (limit int64) {
	for _, s := range largestOf(kind) {
		limit = max(limit, s.Limit)
	}
	return limit
}

// BoundRules returns the extreme rules that every store must accept.
func BoundRules() []sluice.Rule {
	rules := append(EachKind(1, 366*day), EachKind(10, time.Millisecond)...)
	for _, kind := range StatefulKinds() {
		for _, s := range largestOf(kind) {
			s.Kind = kind
			rules = append(rules, ruleOf(s))
		}
	}
	return rules
}
