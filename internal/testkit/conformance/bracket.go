package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/model"
)

// bracket holds one key in two models, which round for and against the caller as far as the
// tolerance allows. A store's answer must lie between theirs; where nothing may be rounded, the two
// are the same. Both are charged whatever the store admitted, so they stay in step with the store even
// where rounding decided the outcome.
type bracket struct{ lenient, strict model.State }

func newBracket(rule sluice.Rule, c Config) bracket {
	return bracket{
		lenient: model.NewSkewed(rule, model.Skew{By: c.Tolerance, Resolution: c.Resolution}),
		strict:  model.NewSkewed(rule, model.Skew{By: -c.Tolerance, Resolution: c.Resolution}),
	}
}

func (b *bracket) apply(change func(model.State) model.State) {
	b.lenient, b.strict = change(b.lenient), change(b.strict)
}

func (b *bracket) charge(now time.Time, n int64) (shortest, longest time.Duration) {
	b.lenient, shortest = b.lenient.Charge(now, n)
	b.strict, longest = b.strict.Charge(now, n)
	return shortest, longest
}

// answers holds the members' answers under each of the two models.
type answers struct{ lenient, strict []sluice.Decision }

func (b *bracket) ask(now time.Time, n int64) answers {
	return answers{b.lenient.Members(now, n), b.strict.Members(now, n)}
}

func allowed(members []sluice.Decision) bool {
	return !slices.ContainsFunc(members, func(d sluice.Decision) bool { return !d.Allowed })
}

// immediate reports whether Allow would pass.
func immediate(members []sluice.Decision) bool {
	return allowed(members) && longest(members, delay) == 0
}

func delay(d sluice.Decision) time.Duration      { return d.Delay }
func retryAfter(d sluice.Decision) time.Duration { return d.RetryAfter }
func resetAfter(d sluice.Decision) time.Duration { return d.ResetAfter }

func longest(members []sluice.Decision, field func(sluice.Decision) time.Duration) (most time.Duration) {
	for _, d := range members {
		most = max(most, field(d))
	}
	return most
}

func remaining(members []sluice.Decision) int64 {
	least := int64(math.MaxInt64)
	for _, d := range members {
		least = min(least, d.Remaining)
	}
	return least
}

func within[T cmp.Ordered](field string, got, least, most T) error {
	switch {
	case least <= got && got <= most:
		return nil
	case least == most:
		return fmt.Errorf("%s is %v, want %v", field, got, least)
	}
	return fmt.Errorf("%s is %v, want %v to %v", field, got, least, most)
}

func checkAllowed(got, lenient, strict bool) error {
	if got != lenient && got != strict {
		return fmt.Errorf("allowed is %t, want %t", got, lenient)
	}
	return nil
}

// checkDecision checks a Decision against the answers before the call and after it.
func checkDecision(got sluice.Decision, before, after answers) error {
	span := func(name string, a answers, field func(sluice.Decision) time.Duration) error {
		return within(name, field(got), longest(a.lenient, field), longest(a.strict, field))
	}
	errs := []error{
		checkAllowed(got.Allowed, allowed(before.lenient), allowed(before.strict)),
		within("Remaining", got.Remaining, remaining(after.strict), remaining(after.lenient)),
		span("ResetAfter", after, resetAfter),
	}
	if got.Allowed {
		errs = append(errs, span("Delay", before, delay), within("RetryAfter", got.RetryAfter, 0, 0),
			checkTightest(got.Rule, after, func(d sluice.Decision) int64 { return -d.Remaining }))
	} else {
		errs = append(errs, within("Delay", got.Delay, 0, 0), span("RetryAfter", before, retryAfter),
			within("RetryAfter", got.RetryAfter, 1, sluice.Never),
			checkTightest(got.Rule, before, func(d sluice.Decision) int64 { return int64(d.RetryAfter) }))
	}
	return cmp.Or(errs...)
}

// checkMoreAfter checks the field against the member that decided. It is not monotonic in what is used, so it has
// an expected value only where both models agree on what that member has left.
func checkMoreAfter(got sluice.Decision, after answers) (err error) {
	for i, strict := range after.strict {
		if lenient := after.lenient[i]; strict.Rule == got.Rule {
			if strict.Remaining != lenient.Remaining {
				return nil
			}
			if err = within("MoreAfter", got.MoreAfter, lenient.MoreAfter, strict.MoreAfter); err == nil {
				return nil
			}
		}
	}
	return err
}

// checkTightest accepts a member that could be the first of the tightest.
func checkTightest(got sluice.Rule, a answers, tightness func(sluice.Decision) int64) error {
	var candidates []sluice.Rule
	for i, candidate := range a.strict {
		looser := false
		for j, other := range a.lenient {
			order := cmp.Compare(tightness(other), tightness(candidate))
			looser = looser || order > 0 || (order == 0 && j < i)
		}
		if !looser {
			candidates = append(candidates, candidate.Rule)
		}
	}
	if !slices.Contains(candidates, got) {
		return fmt.Errorf("the Rule is %v, want one of %v", got, candidates)
	}
	return nil
}
