package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/testkit/model"
)

// Two of the [Keys]. MainKey is drawn most often, so that it gets a long history.
const (
	MainKey  = "a"
	OtherKey = ""
)

// Keys are the keys of every timeline.
var Keys = []string{MainKey, OtherKey, "x{y}z"}

// timeline is one store and its models, moved along together.
type timeline struct {
	config  Config
	subject Subject
	rule    sluice.Rule
	clock   *Clock
	models  map[string]*bracket
	story   strings.Builder // the calls so far, to reproduce a failure by

	// Under Config.ConvertsOnWrite: for each key not written since the rule changed, what the store still holds.
	unconverted map[string]bracket
	rewinds     int
}

func newTimeline(config Config, subject Subject, rule sluice.Rule, clock *Clock) *timeline {
	l := &timeline{config: config, subject: subject, rule: rule, clock: clock, models: map[string]*bracket{}, unconverted: map[string]bracket{}}
	for _, key := range Keys {
		l.models[key] = new(newBracket(rule, config))
	}
	return l
}

func (l *timeline) tell(format string, args ...any) {
	fmt.Fprintf(&l.story, "\n+%v: %s", l.clock.Elapsed(), fmt.Sprintf(format, args...))
}

// actions gives each verb a chance in proportion to its weight.
func (l *timeline) actions() map[string]func(*rapid.T) {
	actions := map[string]func(*rapid.T){}
	add := func(name string, weight int, available bool, action func(t *rapid.T, key string)) {
		for i := 0; available && i < weight; i++ {
			actions[fmt.Sprint(name, i)] = func(t *rapid.T) {
				key := Keys[max(0, rapid.IntRange(0, 7).Draw(t, "key")-5)]
				if rapid.Bool().Draw(t, "moves") {
					l.advance(l.drawStep(t, key))
				}
				if name != "Peek" {
					l.leaveRoundedBoundary(l.rule)
				}
				action(t, key)
			}
		}
	}
	add("Take", 8, true, func(t *rapid.T, key string) { l.take(t, key, l.drawCost(t, key)) })
	add("Peek", 2, true, func(t *rapid.T, key string) { l.peek(t, key, l.drawCost(t, key)) })
	add("Retry", 2, true, l.retry)
	add("Charge", 2, true, l.charge)
	add("Refund", 2, true, l.refund)
	add("Wait", 1, true, l.wait)
	add("Reset", 1, true, l.reset)
	add("Allow", 3, l.subject.AllowN != nil, l.allow)
	add("SetRule", 2, l.subject.SetRule != nil, l.setRule)
	add("Settle", 3, l.config.Receipts, l.settle)
	return actions
}

func (l *timeline) decided(t *rapid.T, verb, key string, n int64, got sluice.Decision, charges bool) {
	l.tell("%s(%q, %d) = %+v", verb, key, n, got)
	now, b := l.clock.Now(), l.models[key]
	before := b.ask(now, n)
	after := before
	if charges && got.Allowed {
		b.charge(now, n)
		l.wrote(key, n)
		after = b.ask(now, 0)
	}
	require.NoError(t, checkDecision(got, before, after))
	require.NoError(t, checkMoreAfter(got, after))
}

func (l *timeline) take(t *rapid.T, key string, n int64) sluice.Decision {
	got, err := l.subject.Store.Take(t.Context(), key, n)
	require.NoError(t, err)
	l.decided(t, "Take", key, n, got, true)
	return got
}

func (l *timeline) peek(t *rapid.T, key string, n int64) sluice.Decision {
	got, err := l.subject.Store.Peek(t.Context(), key, n)
	require.NoError(t, err)
	l.decided(t, "Peek", key, n, got, false)
	return got
}

func (l *timeline) peekEveryKey(t *rapid.T) {
	for _, key := range Keys {
		l.peek(t, key, 1)
	}
}

// retry checks a store against its own answers, with no tolerance: exactly Remaining units pass, and a
// refused request passes after RetryAfter and no sooner.
func (l *timeline) retry(t *rapid.T, key string) {
	n := l.drawCost(t, key)
	got := l.take(t, key, n)
	if got.Remaining < math.MaxInt64 {
		require.True(t, l.peek(t, key, got.Remaining).Allowed, "Remaining units must pass")
		require.False(t, l.peek(t, key, got.Remaining+1).Allowed, "no more than Remaining may pass")
	}
	if got.Allowed || !l.advance(got.RetryAfter-l.config.Resolution) {
		return
	}
	require.False(t, l.peek(t, key, n).Allowed, "a retry before RetryAfter must fail")
	if l.advance(l.config.Resolution) {
		require.True(t, l.peek(t, key, n).Allowed, "a retry after RetryAfter must pass")
		l.leaveRoundedBoundary(l.rule)
		l.take(t, key, n)
	}
}

func (l *timeline) allow(t *rapid.T, key string) {
	n := l.drawCost(t, key)
	var got bool
	if n == 1 && l.subject.Allow != nil {
		got = l.subject.Allow(key)
	} else {
		got = l.subject.AllowN(key, n)
	}
	l.tell("AllowN(%q, %d) = %t", key, n, got)
	before := l.models[key].ask(l.clock.Now(), n)
	require.NoError(t, checkAllowed(got, immediate(before.lenient), immediate(before.strict)))
	if got {
		l.models[key].charge(l.clock.Now(), n)
		l.wrote(key, n)
	}
}

// wait covers the two cases that need no sleep, since nothing would move the clock during one.
func (l *timeline) wait(t *rapid.T, key string) {
	n := l.drawCost(t, key)
	before := l.models[key].ask(l.clock.Now(), n)
	var want error
	switch {
	case immediate(before.strict):
		l.models[key].charge(l.clock.Now(), n)
		l.wrote(key, n)
	case n < 0 || n > model.Capacity(l.rule):
		want = sluice.ErrNeverFits
	default:
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	err := l.subject.Store.WaitN(ctx, key, n)
	l.tell("WaitN(%q, %d) = %v", key, n, err)
	require.ErrorIs(t, err, want)
	l.peek(t, key, 1)
}

func (l *timeline) charge(t *rapid.T, key string) {
	n := l.drawCost(t, key)
	if n > 0 && n < 1e15 {
		n *= rapid.Int64Range(1, 3).Draw(t, "times")
	}
	charged := *l.models[key]
	shortest, longest := charged.charge(l.clock.Now(), n)
	if maySaturate(charged.strict.Members(l.clock.Now(), 0)) {
		return
	}
	got, err := l.subject.Store.Charge(t.Context(), key, n)
	require.NoError(t, err)
	l.tell("Charge(%q, %d) = %v", key, n, got)
	*l.models[key] = charged
	if model.Capacity(l.rule) > 0 {
		l.wrote(key, n)
	}
	require.NoError(t, within("the wait", got, shortest, longest))
	l.peek(t, key, 1)
}

// maySaturate reports whether a bucket is in debt by more than a year's refill, past which debt is not exact.
func maySaturate(members []sluice.Decision) bool {
	for _, d := range members {
		s := SpecOf(d.Rule)
		fill := float64(s.Capacity) * float64(s.Per) / float64(s.Limit)
		if s.Kind.Bucket && (d.ResetAfter == sluice.Never || float64(d.ResetAfter) > fill+float64(364*day)) {
			return true
		}
	}
	return false
}

func (l *timeline) refund(t *rapid.T, key string) {
	n := l.drawCost(t, key)
	l.tell("Refund(%q, %d)", key, n)
	require.NoError(t, l.subject.Store.Refund(t.Context(), key, n))
	l.models[key].apply(func(s model.State) model.State { return s.Refund(l.clock.Now(), n) })
	l.wrote(key, n)
	l.peek(t, key, 1)
}

func (l *timeline) reset(t *rapid.T, key string) {
	l.tell("Reset(%q)", key)
	require.NoError(t, l.subject.Store.Reset(t.Context(), key))
	l.models[key].apply(model.State.Reset)
	delete(l.unconverted, key)
	l.peekEveryKey(t)
}

func (l *timeline) setRule(t *rapid.T, _ string) {
	rule := successors(l.rule, l.config.Resolution).Draw(t, "successor")
	l.leaveRoundedBoundary(sluice.All{l.rule, rule})
	err := l.subject.SetRule(rule)
	l.tell("SetRule(%v) = %v", rule, err)
	if !errors.Is(err, sluice.ErrInvalidRule) {
		require.NoError(t, err)
		if l.config.ConvertsOnWrite && !slices.Equal(statefulMembers(l.rule), statefulMembers(rule)) {
			l.rewindToStored()
		}
		l.rule = rule
		for _, b := range l.models {
			b.apply(func(s model.State) model.State { return s.SetRule(l.clock.Now(), rule) })
		}
	}
	// Always peeking at once would hide a store that carries a key over only when it is next used.
	if rapid.Bool().Draw(t, "peeks") {
		l.peekEveryKey(t)
	}
}

// rewindToStored sets each key's model to the state of its last write, which the store converts from.
func (l *timeline) rewindToStored() {
	l.rewinds++
	for key, b := range l.models {
		if stored, ok := l.unconverted[key]; ok {
			*b = stored
		}
		l.unconverted[key] = *b
	}
}

// wrote records that n units were charged to key or refunded, which stores the key under the present rule.
func (l *timeline) wrote(key string, n int64) {
	if n > 0 && len(statefulMembers(l.rule)) > 0 {
		delete(l.unconverted, key)
	}
}

func statefulMembers(rule sluice.Rule) (specs []spec.Spec) {
	for _, member := range spec.Members[sluice.All](rule) {
		if s, _ := spec.Of(member); !s.Kind.Stateless() {
			specs = append(specs, s)
		}
	}
	return specs
}

// settle makes a charge, moves the clock or makes other calls, and then settles the charge.
func (l *timeline) settle(t *rapid.T, key string) {
	n, at, b := l.drawCost(t, key), l.clock.Now(), l.models[key]
	got, receipt, err := sluice.TakeWithReceipt(t.Context(), l.subject.Store, key, n)
	require.NoError(t, err)
	l.decided(t, "TakeWithReceipt", key, n, got, true)
	if !got.Allowed {
		require.Zero(t, receipt)
		return
	}
	after, rewinds := *b, l.rewinds
	for range rapid.IntRange(0, 3).Draw(t, "between") {
		switch choice := rapid.IntRange(0, 11).Draw(t, "call"); {
		case choice < 4:
			l.take(t, key, l.drawCost(t, key))
		case choice == 4:
			l.charge(t, key)
		case choice == 5:
			l.reset(t, key)
		case choice == 6 && l.subject.SetRule != nil:
			l.setRule(t, key)
		default:
			l.advance(l.drawStep(t, key))
			l.leaveRoundedBoundary(l.rule)
		}
	}
	cost := min(n, 1e15) / 4 * rapid.Int64Range(0, 6).Draw(t, "quarters")
	settled := *b
	if cost > n || rewinds == l.rewinds { // A rewound model has lost count of the changes that void a receipt.
		settled.lenient = b.lenient.Settle(l.clock.Now(), model.Receipt{At: at, N: n, After: after.lenient}, cost)
		settled.strict = b.strict.Settle(l.clock.Now(), model.Receipt{At: at, N: n, After: after.strict}, cost)
	}
	if maySaturate(settled.strict.Members(l.clock.Now(), 0)) {
		return
	}
	l.tell("Settle(%d)", cost)
	require.NoError(t, receipt.Settle(t.Context(), cost))
	if *b = settled; cost > n && model.Capacity(l.rule) > 0 {
		l.wrote(key, cost-n)
	}
	l.peek(t, key, 1)
}
