package conformance

import (
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/testkit/model"
)

const (
	day  = 24 * time.Hour
	year = 365*day + 6*time.Hour

	// A slot that is not a whole number of clock steps is at least this many steps long, so that a
	// timeline can avoid its boundaries.
	minRoundedSlot = 32

	// Horizon is how long every accepted rule must work for.
	Horizon = 25 * year
)

// family is the rules that one subtest draws from.
type family struct {
	name       string
	rules      *rapid.Generator[sluice.Rule]
	mustAccept bool
}

func families(resolution time.Duration) []family {
	var list []family
	for _, kind := range StatefulKinds() {
		list = append(list, family{name: kind.Name, rules: rulesOfKind(kind, resolution)})
	}
	return append(list,
		family{name: "All", rules: alls(resolution)},
		family{name: "any", rules: Rules(resolution)},
		family{name: "bounds", rules: rapid.SampledFrom(BoundRules()), mustAccept: true},
	)
}

// Rules generates rules of every type, from tiny to somewhat past what stores accept.
func Rules(resolution time.Duration) *rapid.Generator[sluice.Rule] {
	return rapid.OneOf(members(resolution), members(resolution), alls(resolution))
}

func members(resolution time.Duration) *rapid.Generator[sluice.Rule] {
	var kinds []*rapid.Generator[sluice.Rule]
	for _, kind := range StatefulKinds() {
		kinds = append(kinds, rulesOfKind(kind, resolution))
	}
	return rapid.OneOf(append(kinds, rapid.SampledFrom([]sluice.Rule{sluice.Unlimited{}, sluice.Blocked{}}))...)
}

func alls(resolution time.Duration) *rapid.Generator[sluice.Rule] {
	return rapid.Custom(func(t *rapid.T) sluice.Rule {
		all := sluice.All(rapid.SliceOfN(members(resolution), 1, 4).Draw(t, "members"))
		if len(all) > 2 && rapid.Bool().Draw(t, "nested") {
			return sluice.All{all[0], all[1:]}
		}
		return all
	})
}

// counts favours small limits, which a short timeline can reach, and limits that divide a period unevenly.
func counts(most int64) *rapid.Generator[int64] {
	notable := rapid.SampledFrom([]int64{60, 100, 1000, 1001, 65_535, 1e6, 3e8, 1e9, 1e9 + 1, 1e10, 1e12})
	return rapid.OneOf(
		rapid.Int64Range(1, 12),
		rapid.Int64Range(1, 12),
		rapid.Map(notable, func(n int64) int64 { return min(n, most) }),
		rapid.Int64Range(1, most),
	)
}

func periods(resolution time.Duration) *rapid.Generator[time.Duration] {
	usual := rapid.SampledFrom([]time.Duration{
		time.Second, time.Minute, 1300 * time.Millisecond, time.Millisecond, 7 * time.Second, time.Hour, day, 366 * day,
	})
	odd := rapid.Map(rapid.Int64Range(int64(time.Millisecond), int64(3650*day)), func(ns int64) time.Duration {
		return time.Duration(ns).Truncate(resolution)
	})
	tiny := rapid.Map(rapid.Int64Range(1, 5000), func(steps int64) time.Duration { return time.Duration(steps) * resolution })
	return rapid.OneOf(usual, usual, odd, usual, odd, tiny)
}

func rulesOfKind(kind *spec.Kind, resolution time.Duration) *rapid.Generator[sluice.Rule] {
	limits := counts(maxLimit(kind))
	return rapid.Custom(func(t *rapid.T) sluice.Rule {
		s := spec.Spec{Kind: kind, Limit: limits.Draw(t, "limit"), Per: periods(resolution).Draw(t, "per")}
		switch {
		case kind.Bucket:
			s.Capacity = rapid.OneOf(rapid.Just[int64](0), rapid.Int64Range(1, 12), rapid.Int64Range(1, 3*s.Limit)).Draw(t, kind.Option)
		case hasSlots(kind):
			s.Slots = rapid.OneOf(rapid.IntRange(0, 7), rapid.IntRange(0, 1000)).Draw(t, kind.Option)
			if full := s.WithDefaults(); hasRoundedSlots(full, resolution) && s.Per < minRoundedSlot*resolution*time.Duration(full.Slots) {
				s.Slots = 1
			}
		}
		return ruleOf(s)
	})
}

func hasSlots(kind *spec.Kind) bool { return kind.DefaultSlots != nil }

// hasRoundedSlots reports whether a slot is not a whole number of clock steps.
func hasRoundedSlots(s spec.Spec, resolution time.Duration) bool {
	return hasSlots(s.Kind) && s.Per%(resolution*time.Duration(s.Slots)) != 0
}

// successors generates what a rule is changed to. It favours the same rule with one Limit changed, since
// that inherits the most state.
func successors(rule sluice.Rule, resolution time.Duration) *rapid.Generator[sluice.Rule] {
	similar := rapid.Custom(func(t *rapid.T) sluice.Rule {
		members := rapid.Permutation(model.MembersOf(rule)).Draw(t, "order")
		i := rapid.IntRange(0, len(members)-1).Draw(t, "member")
		if kind := SpecOf(members[i]).Kind; !kind.Stateless() {
			most := maxLimit(kind)
			limit := rapid.Int64Range(1, 2*min(model.Capacity(members[i]), most)+1).Draw(t, "limit")
			members[i] = Edit(members[i], func(s *spec.Spec) { s.Limit = min(limit, most) })
		}
		if len(members) == 1 {
			return members[0]
		}
		return sluice.All(members)
	})
	return rapid.OneOf(similar, Rules(resolution), rapid.Just(rule))
}

func origins(c Config) *rapid.Generator[time.Time] {
	return rapid.Custom(func(t *rapid.T) time.Time {
		seconds := []int64{1_700_000_000, 1_798_761_599, 946_684_800, 4_000_000_007}
		if c.AnyEra {
			seconds = append(seconds, 0, -86_401, time.Time{}.Unix(), 1e10)
		}
		past := time.Duration(rapid.OneOf(rapid.Just[int64](0), rapid.Int64Range(0, int64(day))).Draw(t, "past"))
		return time.Unix(rapid.SampledFrom(seconds).Draw(t, "seconds"), 0).UTC().Add(past.Truncate(c.Resolution))
	})
}
