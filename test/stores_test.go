package sluice_test

import (
	"context"
	"fmt"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

// builtStore is a store under test. Stats is nil for a Limiter.
type builtStore struct {
	conformance.Subject
	Stats func() sluice.Stats
}

// storeKind builds a Limiter, a Keyed or a Registry behind one interface.
type storeKind struct {
	name  string
	build func(rule sluice.Rule, opts ...sluice.Option) (builtStore, error)
}

var (
	limiterKind  = storeKind{"Limiter", buildLimiters}
	keyedKind    = storeKind{"Keyed", buildKeyed}
	registryKind = storeKind{"Registry", buildRegistry}
	storeKinds   = []storeKind{limiterKind, keyedKind, registryKind}
)

// limiterSet is a Store with a Limiter for each of the conformance suite's keys.
type limiterSet map[string]*sluice.Limiter

func (s limiterSet) Take(_ context.Context, key string, n int64) (sluice.Decision, error) {
	return s[key].Take(n), nil
}

func (s limiterSet) Peek(_ context.Context, key string, n int64) (sluice.Decision, error) {
	return s[key].Peek(n), nil
}

func (s limiterSet) WaitN(ctx context.Context, key string, n int64) error {
	return s[key].WaitN(ctx, n)
}

func (s limiterSet) Charge(_ context.Context, key string, n int64) (time.Duration, error) {
	return s[key].Charge(n), nil
}

func (s limiterSet) Refund(_ context.Context, key string, n int64) error {
	s[key].Refund(n)
	return nil
}

func (s limiterSet) Reset(_ context.Context, key string) error {
	s[key].Reset()
	return nil
}

func buildLimiters(rule sluice.Rule, opts ...sluice.Option) (builtStore, error) {
	set := limiterSet{}
	for _, key := range conformance.Keys {
		limiter, err := sluice.New(rule, opts...)
		if err != nil {
			return builtStore{}, err
		}
		set[key] = limiter
	}
	return builtStore{Subject: conformance.Subject{
		Store:  set,
		Allow:  func(key string) bool { return set[key].Allow() },
		AllowN: func(key string, n int64) bool { return set[key].AllowN(n) },
		SetRule: func(rule sluice.Rule) error {
			for _, key := range conformance.Keys {
				if err := set[key].SetRule(rule); err != nil {
					return err
				}
			}
			return nil
		},
	}}, nil
}

func buildKeyed(rule sluice.Rule, opts ...sluice.Option) (builtStore, error) {
	keyed, err := sluice.NewKeyed[string](rule, opts...)
	if err != nil {
		return builtStore{}, err
	}
	subject := conformance.Subject{Store: sluice.AsStore(keyed), Allow: keyed.Allow, AllowN: keyed.AllowN, SetRule: keyed.SetRule}
	return builtStore{subject, keyed.Stats}, nil
}

func buildRegistry(rule sluice.Rule, opts ...sluice.Option) (builtStore, error) {
	if err := sluice.Validate(rule); err != nil {
		return builtStore{}, err
	}
	var plan atomic.Pointer[sluice.Rule]
	plan.Store(&rule)
	registry, err := sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return *plan.Load(), nil }, opts...)
	setRule := func(rule sluice.Rule) error {
		if err := sluice.Validate(rule); err != nil {
			return err
		}
		plan.Store(&rule)
		registry.Refresh()
		// A key changes its rule when it is next used, and keeps the old one while another caller asks.
		for _, key := range conformance.Keys {
			for inForce := sluice.Rule(nil); !reflect.DeepEqual(inForce, rule); {
				var err error
				if inForce, err = registry.Rule(context.Background(), key); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return builtStore{conformance.Subject{Store: registry, SetRule: setRule}, registry.Stats}, err
}

const julianYear = 8766 * time.Hour

// midnight starts every window whose Per divides a day.
var midnight = time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)

// probe is one key of one store on a fake clock. It only asserts, so any goroutine may use it.
type probe struct {
	builtStore
	t     *testing.T
	clock *conformance.Clock
	key   string
}

func newProbe(t *testing.T, kind storeKind, rule sluice.Rule, opts ...sluice.Option) *probe {
	t.Helper()
	clock := conformance.NewClock(midnight)
	subject, err := kind.build(rule, append([]sluice.Option{sluice.WithClock(clock.Now)}, opts...)...)
	require.NoError(t, err)
	return &probe{subject, t, clock, conformance.Keys[0]}
}

// forStores runs test for each rule on each kind of store.
func forStores(t *testing.T, rules []sluice.Rule, test func(t *testing.T, kind storeKind, rule sluice.Rule)) {
	t.Helper()
	forKinds(t, storeKinds, rules, test)
}

func forKinds(t *testing.T, kinds []storeKind, rules []sluice.Rule, test func(t *testing.T, kind storeKind, rule sluice.Rule)) {
	t.Helper()
	for _, kind := range kinds {
		for _, rule := range rules {
			t.Run(fmt.Sprint(kind.name, "/", rule), func(t *testing.T) { test(t, kind, rule) })
		}
	}
}

// probeStores runs test on a new probe for each rule and each kind of store.
func probeStores(t *testing.T, rules []sluice.Rule, test func(t *testing.T, p *probe)) {
	t.Helper()
	forStores(t, rules, func(t *testing.T, kind storeKind, rule sluice.Rule) { test(t, newProbe(t, kind, rule)) })
}

func parsedRules(texts ...string) (rules []sluice.Rule) {
	for _, text := range texts {
		rules = append(rules, sluice.Must(sluice.ParseRule(text)))
	}
	return rules
}

func (p *probe) at(elapsed time.Duration) *probe {
	p.clock.Set(elapsed)
	return p
}

func (p *probe) on(key string) *probe {
	other := *p
	other.key = key
	return &other
}

func (p *probe) check(err error) {
	assert.NoError(p.t, err)
}

func (p *probe) take(n int64) sluice.Decision {
	d, err := p.Store.Take(context.Background(), p.key, n)
	p.check(err)
	return d
}

func (p *probe) peek(n int64) sluice.Decision {
	d, err := p.Store.Peek(context.Background(), p.key, n)
	p.check(err)
	return d
}

func (p *probe) charge(n int64) time.Duration {
	wait, err := p.Store.Charge(context.Background(), p.key, n)
	p.check(err)
	return wait
}

func (p *probe) refund(n int64) { p.check(p.Store.Refund(context.Background(), p.key, n)) }
func (p *probe) reset()         { p.check(p.Store.Reset(context.Background(), p.key)) }

// passes returns how many of that many calls of Take(1) pass.
func (p *probe) passes(calls int) (passed int) {
	for range calls {
		if p.take(1).Allowed {
			passed++
		}
	}
	return passed
}

// rulesAndAll returns the six rules at one rate, and an All in which that rate is the tightest.
func rulesAndAll(limit int64, per time.Duration) []sluice.Rule {
	return append(conformance.SixRules(limit, per), sluice.All{
		sluice.TokenBucket{Limit: 2 * limit, Per: per},
		sluice.SlidingWindow{Limit: limit, Per: per, Slots: 4},
	})
}
