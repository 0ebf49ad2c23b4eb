package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

// The survey looks for paths that are slow because nobody timed them. It calls through a closure,
// which adds a nanosecond or two to every row alike, so its figures are for ranking.

// A call makes the numbered request, and reports whether it was admitted.
type call = func(i int) bool

func callRow(name string, path harness.Path, build func() call) harness.Row {
	return harness.Row{Name: name, Build: func() harness.Sampler {
		ask := build()
		return harness.Throughput(path, func(first, n int) (admitted int) {
			for i := range n {
				admitted += harness.One(ask(first + i))
			}
			return admitted
		})
	}}
}

// surveyKeys is a power of two, so that picking a key takes no division.
const surveyKeys = 1024

// verbs holds one store's methods, each applied to the numbered key. A store that lacks a verb leaves it nil.
type verbs struct {
	allow, take, peek, wait, charge, takeAndRefund, takeAndReset, setRule call

	use func(i int, n int64)
}

func limiterVerbs(rule, other sluice.Rule) verbs {
	l, rules := sluice.Must(sluice.New(rule)), [2]sluice.Rule{rule, other}
	return verbs{
		allow:         func(int) bool { return l.Allow() },
		take:          func(int) bool { return l.Take(1).Allowed },
		peek:          func(int) bool { return l.Peek(1).Allowed },
		wait:          func(int) bool { return l.Wait(ctx) == nil },
		charge:        func(int) bool { return l.Charge(1) < time.Millisecond },
		takeAndRefund: func(int) bool { ok := l.Take(1).Allowed; l.Refund(1); return ok },
		takeAndReset:  func(int) bool { ok := l.Take(1).Allowed; l.Reset(); return ok },
		setRule:       func(i int) bool { return l.SetRule(rules[i&1]) == nil },
		use:           func(_ int, n int64) { l.Take(n) },
	}
}

func surveyKey() func(i int) string {
	keys := (*[surveyKeys]string)(requests(surveyKeys, shortKeys.key))
	return func(i int) string { return keys[uint(i)%surveyKeys] }
}

func keyedVerbs(rule, other sluice.Rule) verbs {
	l, rules, key := sluice.Must(sluice.NewKeyed[string](rule)), [2]sluice.Rule{rule, other}, surveyKey()
	return verbs{
		allow:         func(i int) bool { return l.Allow(key(i)) },
		take:          func(i int) bool { return l.Take(key(i), 1).Allowed },
		peek:          func(i int) bool { return l.Peek(key(i), 1).Allowed },
		wait:          func(i int) bool { return l.Wait(ctx, key(i)) == nil },
		charge:        func(i int) bool { return l.Charge(key(i), 1) < time.Millisecond },
		takeAndRefund: func(i int) bool { ok := l.Take(key(i), 1).Allowed; l.Refund(key(i), 1); return ok },
		takeAndReset:  func(i int) bool { ok := l.Take(key(i), 1).Allowed; l.Reset(key(i)); return ok },
		setRule:       func(i int) bool { return l.SetRule(rules[i&1]) == nil },
		use:           func(i int, n int64) { l.Take(key(i), n) },
	}
}

func registryVerbs(rule, _ sluice.Rule) verbs {
	l, key := newRegistry(rule), surveyKey()
	take := func(i int) bool { d, _ := l.Take(ctx, key(i), 1); return d.Allowed }
	return verbs{
		take:          take,
		peek:          func(i int) bool { d, _ := l.Peek(ctx, key(i), 1); return d.Allowed },
		wait:          func(i int) bool { return l.WaitN(ctx, key(i), 1) == nil },
		charge:        func(i int) bool { d, err := l.Charge(ctx, key(i), 1); return err == nil && d < time.Millisecond },
		takeAndRefund: func(i int) bool { return take(i) && l.Refund(ctx, key(i), 1) == nil },
		takeAndReset:  func(i int) bool { return take(i) && l.Reset(ctx, key(i)) == nil },
		use:           func(i int, n int64) { harness.Must(l.Take(ctx, key(i), n)) },
	}
}

// BenchmarkSurveyVerbs times every rule through every verb, on each store.
func BenchmarkSurveyVerbs(b *testing.B) {
	stores := []struct {
		name  string
		keys  int
		build func(rule, other sluice.Rule) verbs
	}{{"limiter", 1, limiterVerbs}, {"keyed", surveyKeys, keyedVerbs}, {"registry", surveyKeys, registryVerbs}}
	surveyed := []struct {
		name string
		path harness.Path
		pick func(verbs) call
	}{
		{"allow", harness.Admit, func(v verbs) call { return v.allow }},
		{"take", harness.Admit, func(v verbs) call { return v.take }},
		{"peek", harness.Admit, func(v verbs) call { return v.peek }},
		{"wait", harness.Admit, func(v verbs) call { return v.wait }},
		{"charge", harness.Admit, func(v verbs) call { return v.charge }},
		{"take-and-refund", harness.Admit, func(v verbs) call { return v.takeAndRefund }},
		{"take-and-reset", harness.Admit, func(v verbs) call { return v.takeAndReset }},
		{"set-rule", harness.Admit, func(v verbs) call { return v.setRule }},
		{"allow-refused", harness.Refuse, func(v verbs) call { return v.allow }},
		{"take-refused", harness.Refuse, func(v verbs) call { return v.take }},
	}
	for _, store := range stores {
		for _, a := range algorithms {
			var rows []harness.Row
			for _, verb := range surveyed {
				if verb.pick(store.build(sluice.Unlimited{}, nil)) == nil {
					continue
				}
				q := a.quota(verb.path)
				if a.ample == ampleForLog && verb.path == harness.Admit {
					q.Limit /= int64(store.keys) // the keys share the calls, and each has a log of its own
				}
				lowered := q
				lowered.Limit = q.Limit * 9 / 10
				name := fmt.Sprintf("store=%s/rule=%s/verb=%s/impl=sluice", store.name, a.name, verb.name)
				rows = append(rows, callRow(name, verb.path, func() call {
					v := store.build(a.rule(q), a.rule(lowered))
					for i := range store.keys {
						v.use(i, scarce.Limit)
					}
					return verb.pick(v)
				}))
			}
			harness.Compare(b, rows...)
		}
	}
}
