package sluice

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/step"
)

// AsStore returns k as a [Store], for middleware. The Store is a [ReceiptStore], and has the methods
// Allow, AllowN and Wait of a [Registry], and Len and Stats.
func AsStore(k *Keyed[string]) Store {
	if k == nil {
		return nil
	}
	return keyedStore{k}
}

type keyedStore struct{ *Keyed[string] }

func (s keyedStore) decide(ctx context.Context, key string, n int64, call *engine.Call, d *Decision) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d.set(s.table.Decide(key, n, call), call)
	return nil
}

func (s keyedStore) Allow(ctx context.Context, key string) (bool, error) {
	return s.AllowN(ctx, key, 1)
}

func (s keyedStore) AllowN(ctx context.Context, key string, n int64) (bool, error) {
	err := ctx.Err()
	return err == nil && s.Keyed.AllowN(key, n), err
}

func (s keyedStore) Take(ctx context.Context, key string, n int64) (d Decision, err error) {
	err = s.decide(ctx, key, n, &engine.Call{Mode: step.Take}, &d)
	return d, err
}

func (s keyedStore) Peek(ctx context.Context, key string, n int64) (d Decision, err error) {
	err = s.decide(ctx, key, n, &engine.Call{Mode: step.Peek}, &d)
	return d, err
}

func (s keyedStore) TakeWithReceipt(ctx context.Context, key string, n int64) (d Decision, r Receipt, err error) {
	if err = s.decide(ctx, key, n, &engine.Call{Mode: step.Take, Receipt: &r.charge}, &d); !d.Allowed {
		return d, Receipt{}, err
	}
	r.settler, r.key, r.n = s, key, n
	return d, r, nil
}

func (s keyedStore) settle(ctx context.Context, r Receipt, cost int64) error {
	return settleOn(ctx, s, r.key, r.n, cost, func() error {
		s.giveBack(s.table.Hash(r.key), func(ref engine.Ref) { ref.Settle(&r.charge, r.n-cost) })
		return nil
	})
}

func (s keyedStore) Charge(_ context.Context, key string, n int64) (time.Duration, error) {
	return s.Keyed.Charge(key, n), nil
}

func (s keyedStore) Refund(_ context.Context, key string, n int64) error {
	s.Keyed.Refund(key, n)
	return nil
}

func (s keyedStore) Reset(_ context.Context, key string) error {
	s.Keyed.Reset(key)
	return nil
}
