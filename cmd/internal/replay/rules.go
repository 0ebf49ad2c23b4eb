package replay

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/step"
)

// EveryAlgorithm returns a rule of each kind that has a rate, in the order of the table of kinds. Their
// optional fields are left at the defaults.
func EveryAlgorithm(limit int64, per time.Duration) (rules []sluice.Rule) {
	for _, kind := range algorithms() {
		rules = append(rules, ruleOf(kind, limit, per))
	}
	return rules
}

func algorithms() []*spec.Kind {
	return slices.DeleteFunc(slices.Clone(spec.Kinds()), (*spec.Kind).Stateless)
}

func ruleOf(kind *spec.Kind, limit int64, per time.Duration) sluice.Rule {
	return spec.Spec{Kind: kind, Limit: limit, Per: per}.Rule().(sluice.Rule)
}

// ratedMembers returns the members of a valid rule that have a rate, and whether any member is Blocked.
func ratedMembers(rule sluice.Rule) (members []spec.Spec, blocked bool) {
	for _, member := range spec.Members[sluice.All](rule) {
		s, _ := spec.Of(member)
		if !s.Kind.Stateless() {
			members = append(members, s)
		}
		blocked = blocked || s.Blocks()
	}
	return members, blocked
}

// Rate returns a valid rule's Limit and Per. For an All they are those of the member with the longest Per,
// and of those the lowest Limit. A rule with no rate has 0 a second.
func Rate(rule sluice.Rule) (limit int64, per time.Duration) {
	members, _ := ratedMembers(rule)
	for _, m := range members {
		if m.Per > per || m.Per == per && m.Limit < limit {
			limit, per = m.Limit, m.Per
		}
	}
	return limit, cmp.Or(per, time.Second)
}

// BytesPerKey returns the size of one key's slot in a Keyed under a valid rule: its hash and its
// state. It does not count the table's empty slots.
func BytesPerKey(rule sluice.Rule) int {
	words := 1
	for _, member := range spec.Members[sluice.All](rule) {
		s, _ := spec.AsWritten(member)
		words += step.StatesOf(sluice.Must(s.Kind.New(s, time.Unix(0, 0)))).Words()
	}
	return 8 * words
}

// TooCoarse reports whether rounding times to resolution can change much of what the rule does. It can
// if resolution is more than a tenth of a window, or of the time that a bucket takes to refill.
func TooCoarse(resolution time.Duration, rule sluice.Rule) bool {
	members, _ := ratedMembers(rule)
	return slices.ContainsFunc(members, func(m spec.Spec) bool {
		return 10*float64(resolution) > float64(m.Per)*float64(m.Capacity)/float64(m.Limit)
	})
}

// commonPeriod returns the least common multiple of the members' periods, after which all their windows
// start together again. It returns 0 if that is longer than maxSpan.
func commonPeriod(members []spec.Spec) int64 {
	common := int64(1)
	for _, m := range members {
		divisor, rest := common, int64(m.Per)
		for rest != 0 {
			divisor, rest = rest, divisor%rest
		}
		if common/divisor > math.MaxInt64/int64(m.Per) {
			return 0
		}
		if common = common / divisor * int64(m.Per); common > maxSpan {
			return 0
		}
	}
	return common
}
