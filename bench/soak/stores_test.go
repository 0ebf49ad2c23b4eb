package soak

import (
	"context"
	"sync/atomic"

	"github.com/sluice/sluice"
)

const hotKey = "hot"

// store is a Limiter, a Keyed or a Registry.
type store struct {
	take    func(key string) (sluice.Decision, error)
	waitN   func(ctx context.Context, n int64) error // on hotKey
	setRule func(sluice.Rule) error
	hasKeys bool
}

func newLimiter(rule sluice.Rule) store {
	l := sluice.Must(sluice.New(rule))
	return store{take: func(string) (sluice.Decision, error) { return l.Take(1), nil }, waitN: l.WaitN, setRule: l.SetRule}
}

func newKeyed(rule sluice.Rule, maxKeys int) store {
	k := sluice.Must(sluice.NewKeyed[string](rule, sluice.WithMaxKeys(maxKeys)))
	return withKeys(sluice.AsStore(k), k.SetRule)
}

func newRegistry(rule sluice.Rule, maxKeys int) store {
	var answer atomic.Pointer[sluice.Rule]
	answer.Store(&rule)
	g := sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return *answer.Load(), nil }, sluice.WithMaxKeys(maxKeys)))
	return withKeys(g, func(rule sluice.Rule) error {
		answer.Store(&rule)
		g.Refresh()
		return nil
	})
}

func withKeys(s sluice.Store, setRule func(sluice.Rule) error) store {
	return store{
		take:    func(key string) (sluice.Decision, error) { return s.Take(context.Background(), key, 1) },
		waitN:   func(ctx context.Context, n int64) error { return s.WaitN(ctx, hotKey, n) },
		setRule: setRule,
		hasKeys: true,
	}
}
