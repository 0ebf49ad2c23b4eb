package conformance

import (
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/model"
)

const (
	day  = 24 * time.Hour
	year = 365*day + 6*time.Hour

	// A slot that is no whole number of clock steps is at least this many, so that a timeline can
	// keep clear of its boundaries.
	minRoundedSlot = 32

	// Horizon is how long every accepted rule must work for.
	Horizon = 25 * year
)

// SixRules returns each algorithm at one rate, with its defaults.
func SixRules(limit int64, per time.Duration) []sluice.Rule {
	return []sluice.Rule{
		sluice.TokenBucket{Limit: limit, Per: per},
		sluice.LeakyBucket{Limit: limit, Per: per},
		sluice.FixedWindow{Limit: limit, Per: per},
		sluice.SlidingWindow{Limit: limit, Per: per},
		sluice.SlidingLog{Limit: limit, Per: per},
		sluice.WeightedWindow{Limit: limit, Per: per},
	}
}

// BoundRules returns the extreme rules that every store must accept.
func BoundRules() []sluice.Rule {
	rules := append(SixRules(1, 366*day), SixRules(10, time.Millisecond)...)
	rules = append(rules, SixRules(1e10, time.Second)[:3]...)
	rules = append(rules, SixRules(1e12, day)[:3]...)
	rules = append(rules, SixRules(999_999_999_989, day)[:3]...)
	return append(rules,
		sluice.SlidingWindow{Limit: 1e9, Per: time.Second},
		sluice.SlidingWindow{Limit: 1e9, Per: day},
		sluice.SlidingWindow{Limit: 1e7, Per: time.Second, Slots: 1000},
		sluice.WeightedWindow{Limit: 1e9, Per: time.Second},
		sluice.WeightedWindow{Limit: 1e9, Per: day},
		sluice.SlidingLog{Limit: 10_000, Per: time.Minute},
	)
}

type family struct {
	name       string
	rules      *rapid.Generator[sluice.Rule]
	mustAccept bool
}

var kindNames = []string{"TokenBucket", "LeakyBucket", "FixedWindow", "SlidingWindow", "SlidingLog", "WeightedWindow"}

func families(resolution time.Duration) []family {
	var list []family
	for kind, name := range kindNames {
		list = append(list, family{name: name, rules: rulesOfKind(kind, resolution)})
	}
	return append(list,
		family{name: "All", rules: alls(resolution)},
		family{name: "any", rules: Rules(resolution)},
		family{name: "bounds", rules: rapid.SampledFrom(BoundRules()), mustAccept: true},
	)
}

// Rules generates rules of every type, from tiny to somewhat past what stores accept.
func Rules(resolution time.Duration) *rapid.Generator[sluice.Rule] {
	return rapid.OneOf(leaves(resolution), leaves(resolution), alls(resolution))
}

func leaves(resolution time.Duration) *rapid.Generator[sluice.Rule] {
	var kinds []*rapid.Generator[sluice.Rule]
	for kind := range kindNames {
		kinds = append(kinds, rulesOfKind(kind, resolution))
	}
	return rapid.OneOf(append(kinds, rapid.SampledFrom([]sluice.Rule{sluice.Unlimited{}, sluice.Blocked{}}))...)
}

func alls(resolution time.Duration) *rapid.Generator[sluice.Rule] {
	return rapid.Custom(func(t *rapid.T) sluice.Rule {
		all := sluice.All(rapid.SliceOfN(leaves(resolution), 1, 4).Draw(t, "members"))
		if len(all) > 2 && rapid.Bool().Draw(t, "nested") {
			return sluice.All{all[0], all[1:]}
		}
		return all
	})
}

// counts leans to small numbers, whose limits a short timeline can reach, and to awkward ones.
func counts(most int64) *rapid.Generator[int64] {
	awkward := rapid.SampledFrom([]int64{60, 100, 1000, 1001, 65_535, 1e6, 3e8, 1e9, 1e9 + 1, 1e10, 1e12})
	return rapid.OneOf(
		rapid.Int64Range(1, 12),
		rapid.Int64Range(1, 12),
		rapid.Map(awkward, func(n int64) int64 { return min(n, most) }),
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

func rulesOfKind(kind int, resolution time.Duration) *rapid.Generator[sluice.Rule] {
	mostLimit := []int64{1e12, 1e12, 1e12, 1e9, 10_000, 1e9}[kind]
	return rapid.Custom(func(t *rapid.T) sluice.Rule {
		limit, per := counts(mostLimit).Draw(t, "limit"), periods(resolution).Draw(t, "per")
		sizes := rapid.OneOf(rapid.Just[int64](0), rapid.Int64Range(1, 12), rapid.Int64Range(1, 3*limit))
		switch rule := SixRules(limit, per)[kind].(type) {
		case sluice.TokenBucket:
			rule.Burst = sizes.Draw(t, "burst")
			return rule
		case sluice.LeakyBucket:
			rule.Capacity = sizes.Draw(t, "capacity")
			return rule
		case sluice.SlidingWindow:
			rule.Slots = rapid.OneOf(rapid.IntRange(0, 7), rapid.IntRange(0, 1000)).Draw(t, "slots")
			if p := paceOf(rule); per < minRoundedSlot*resolution*time.Duration(p.steps) && per%(resolution*time.Duration(p.steps)) != 0 {
				rule.Slots = 1
			}
			return rule
		default:
			return rule
		}
	})
}

// successors generates what a rule is changed to: mostly a relative, since those inherit most.
func successors(rule sluice.Rule, resolution time.Duration) *rapid.Generator[sluice.Rule] {
	relative := rapid.Custom(func(t *rapid.T) sluice.Rule {
		members := rapid.Permutation(model.Leaves(rule)).Draw(t, "order")
		i := rapid.IntRange(0, len(members)-1).Draw(t, "member")
		members[i] = withLimit(members[i], rapid.Int64Range(1, 2*min(model.Capacity(members[i]), 1e12)+1).Draw(t, "limit"))
		if len(members) == 1 {
			return members[0]
		}
		return sluice.All(members)
	})
	return rapid.OneOf(relative, Rules(resolution), rapid.Just(rule))
}

func withLimit(rule sluice.Rule, limit int64) sluice.Rule {
	switch r := rule.(type) {
	case sluice.TokenBucket:
		r.Limit = limit
		return r
	case sluice.LeakyBucket:
		r.Limit = limit
		return r
	case sluice.FixedWindow:
		r.Limit = limit
		return r
	case sluice.SlidingWindow:
		r.Limit = limit
		return r
	case sluice.SlidingLog:
		r.Limit = min(limit, 10_000)
		return r
	case sluice.WeightedWindow:
		r.Limit = limit
		return r
	}
	return rule
}

// pace is what a timeline needs to know of a member, to pick telling times and costs.
type pace struct {
	limit    int64
	per      time.Duration
	steps    int64 // slots in a period, or for a bucket units
	isBucket bool
}

func paceOf(rule sluice.Rule) pace {
	switch r := rule.(type) {
	case sluice.TokenBucket:
		return pace{r.Limit, r.Per, r.Limit, true}
	case sluice.LeakyBucket:
		return pace{r.Limit, r.Per, r.Limit, true}
	case sluice.FixedWindow:
		return pace{r.Limit, r.Per, 1, false}
	case sluice.SlidingWindow:
		if r.Slots == 0 {
			r.Slots = 10
		}
		return pace{r.Limit, r.Per, int64(r.Slots), false}
	case sluice.SlidingLog:
		return pace{r.Limit, r.Per, r.Limit, false}
	case sluice.WeightedWindow:
		return pace{r.Limit, r.Per, 1, false}
	}
	return pace{1, time.Second, 1, false}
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
