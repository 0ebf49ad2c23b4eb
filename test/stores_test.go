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
	"github.com/sluice/sluice/internal/testkit/model"
)

// builtStore is a store under test. Stats is nil for a Limiter.
type builtStore struct {
	conformance.Subject
	Stats func() sluice.Stats
}

// storeType builds a Limiter, a Keyed or a Registry behind one interface.
type storeType struct {
	name    string
	hasKeys bool // it adds and drops keys
	build   func(rule sluice.Rule, opts ...sluice.Option) (builtStore, error)
}

var (
	limiterType   = storeType{"Limiter", false, buildLimiters}
	keyedType     = storeType{"Keyed", true, buildKeyed}
	registryType  = storeType{"Registry", true, buildRegistry}
	storeTypes    = []storeType{limiterType, keyedType, registryType}
	typesWithKeys = []storeType{keyedType, registryType}
)

// limiterSet is a Store with a Limiter for each of the conformance suite's keys.
type limiterSet map[string]*sluice.Limiter

func (s limiterSet) Take(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	if err := ctx.Err(); err != nil {
		return sluice.Decision{}, err
	}
	return s[key].Take(n), nil
}

func (s limiterSet) Peek(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	if err := ctx.Err(); err != nil {
		return sluice.Decision{}, err
	}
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
	var answer atomic.Pointer[sluice.Rule]
	answer.Store(&rule)
	registry, err := sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return *answer.Load(), nil }, opts...)
	setRule := func(rule sluice.Rule) error {
		if err := sluice.Validate(rule); err != nil {
			return err
		}
		answer.Store(&rule)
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
	return builtStore{conformance.Subject{
		Store:   registry,
		Allow:   func(key string) bool { return sluice.Must(registry.Allow(context.Background(), key)) },
		AllowN:  func(key string, n int64) bool { return sluice.Must(registry.AllowN(context.Background(), key, n)) },
		SetRule: setRule,
	}, registry.Stats}, err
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

func newProbe(t *testing.T, typ storeType, rule sluice.Rule, opts ...sluice.Option) *probe {
	t.Helper()
	clock := conformance.NewClock(midnight)
	subject, err := typ.build(rule, append([]sluice.Option{sluice.WithClock(clock.Now)}, opts...)...)
	require.NoError(t, err)
	return &probe{subject, t, clock, conformance.MainKey}
}

// newDefaultClockProbe is newProbe on the default clock. Its field clock is nil.
func newDefaultClockProbe(t *testing.T, typ storeType, rule sluice.Rule, opts ...sluice.Option) *probe {
	t.Helper()
	subject, err := typ.build(rule, opts...)
	require.NoError(t, err)
	return &probe{builtStore: subject, t: t, key: conformance.MainKey}
}

// forStores runs test for each rule on each type of store.
func forStores(t *testing.T, rules []sluice.Rule, test func(t *testing.T, typ storeType, rule sluice.Rule)) {
	t.Helper()
	forTypes(t, storeTypes, rules, test)
}

func forTypes(t *testing.T, types []storeType, rules []sluice.Rule, test func(t *testing.T, typ storeType, rule sluice.Rule)) {
	t.Helper()
	require.NotEmpty(t, rules)
	for _, typ := range types {
		for _, rule := range rules {
			t.Run(fmt.Sprint(typ.name, "/", rule), func(t *testing.T) { test(t, typ, rule) })
		}
	}
}

// probeStores runs test on a new probe for each rule and each type of store.
func probeStores(t *testing.T, rules []sluice.Rule, test func(t *testing.T, p *probe)) {
	t.Helper()
	forStores(t, rules, func(t *testing.T, typ storeType, rule sluice.Rule) { test(t, newProbe(t, typ, rule)) })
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

func (p *probe) allow(n int64) bool { return p.AllowN(p.key, n) }

// timedTake is take, with the times at which it started and ended.
func (p *probe) timedTake(n int64) model.Call {
	start := p.clock.Elapsed()
	allowed := p.take(n).Allowed
	return model.Call{Start: start, End: p.clock.Elapsed(), N: n, Allowed: allowed}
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
