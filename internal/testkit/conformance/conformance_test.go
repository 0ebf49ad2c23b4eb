package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/testkit/model"
)

// exactStore is the unskewed model as a Store.
type exactStore struct {
	clock  *Clock
	states map[string]model.State
}

func newExactStore(rule sluice.Rule, clock *Clock) (Subject, error) {
	s := exactStore{clock, map[string]model.State{}}
	for _, key := range Keys {
		s.states[key] = model.New(rule)
	}
	return Subject{Store: s, AllowN: s.allowN, SetRule: s.setRule}, nil
}

func (s exactStore) allowN(key string, n int64) (ok bool) {
	s.states[key], ok = s.states[key].AllowN(s.clock.Now(), n)
	return ok
}

func (s exactStore) setRule(rule sluice.Rule) error {
	for key, state := range s.states {
		s.states[key] = state.SetRule(s.clock.Now(), rule)
	}
	return nil
}

func (s exactStore) Take(ctx context.Context, key string, n int64) (d sluice.Decision, _ error) {
	if err := ctx.Err(); err != nil {
		return d, err
	}
	s.states[key], d = s.states[key].Take(s.clock.Now(), n)
	return d, nil
}

func (s exactStore) TakeWithReceipt(ctx context.Context, key string, n int64) (sluice.Decision, sluice.Receipt, error) {
	d, err := s.Take(ctx, key, n)
	if !d.Allowed {
		return d, sluice.Receipt{}, err
	}
	receipt := model.Receipt{At: s.clock.Now(), N: n, After: s.states[key]}
	return d, sluice.NewReceipt(func(_ context.Context, cost int64) error {
		s.states[key] = s.states[key].Settle(s.clock.Now(), receipt, cost)
		return nil
	}), err
}

func (s exactStore) Peek(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	if err := ctx.Err(); err != nil {
		return sluice.Decision{}, err
	}
	return s.states[key].Peek(s.clock.Now(), n), nil
}

func (s exactStore) WaitN(ctx context.Context, key string, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !s.allowN(key, n) {
		return sluice.ErrNeverFits
	}
	return nil
}

func (s exactStore) Charge(_ context.Context, key string, n int64) (wait time.Duration, _ error) {
	s.states[key], wait = s.states[key].Charge(s.clock.Now(), n)
	return wait, nil
}

func (s exactStore) Refund(_ context.Context, key string, n int64) error {
	s.states[key] = s.states[key].Refund(s.clock.Now(), n)
	return nil
}

func (s exactStore) Reset(_ context.Context, key string) error {
	s.states[key] = s.states[key].Reset()
	return nil
}

// This also shows that the model's Remaining and RetryAfter agree with its own admissions and refusals.
func TestTheExactModelLiesWithinTheBracket(t *testing.T) {
	Run(t, Config{New: newExactStore, Tolerance: 2, AnyEra: true, Receipts: true, Timelines: 5})
}

func TestEveryKindHasBoundsAndAModel(t *testing.T) {
	for _, kind := range StatefulKinds() {
		assert.NotPanics(t, func() { largestOf(kind) })
	}
	for _, kind := range spec.Kinds() {
		assert.NotPanics(t, func() { model.New(ruleOf(spec.Spec{Kind: kind, Limit: 1, Per: time.Second})) })
	}
}

func TestEveryFieldIsChecked(t *testing.T) {
	now := time.Unix(0, 0)
	minute := sluice.FixedWindow{Limit: 9, Per: time.Minute}
	b := newBracket(sluice.All{minute, sluice.LeakyBucket{Limit: 5, Per: time.Second}}, Config{Resolution: 1, Tolerance: 2})
	b.charge(now, 3)
	for _, n := range []int64{1, 3} {
		right, answers := b.strict.Peek(now, n), b.ask(now, n)
		require.NoError(t, checkDecision(right, answers, answers))
		for field, corrupt := range map[string]func(*sluice.Decision){
			"allowed":    func(d *sluice.Decision) { d.Allowed = !d.Allowed },
			"Remaining":  func(d *sluice.Decision) { d.Remaining-- },
			"Delay":      func(d *sluice.Decision) { d.Delay++ },
			"RetryAfter": func(d *sluice.Decision) { d.RetryAfter++ },
			"ResetAfter": func(d *sluice.Decision) { d.ResetAfter-- },
			"Rule":       func(d *sluice.Decision) { d.Rule = minute },
		} {
			wrong := right
			corrupt(&wrong)
			assert.ErrorContains(t, checkDecision(wrong, answers, answers), field)
		}
	}
}

func TestToleranceAppliesToAFractionalInstant(t *testing.T) {
	now := time.Unix(0, 0)
	b := newBracket(sluice.TokenBucket{Limit: 3, Per: time.Second}, Config{Resolution: 1, Tolerance: 2})
	b.charge(now, 1)
	answers := b.ask(now, 0)
	assert.Equal(t, time.Duration(333_333_332), longest(answers.lenient, resetAfter))
	assert.Equal(t, time.Duration(333_333_336), longest(answers.strict, resetAfter))
}
