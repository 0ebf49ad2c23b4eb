package sluice

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/engine"
)

// Receipt stands for one charge whose real cost is known only afterwards. Get one from [TakeWithReceipt], and
// settle it once the cost is known. There is no need to settle it if the estimate was right.
type Receipt struct {
	settler settler // nil in a zero Receipt
	key     string
	n       int64
	charge  engine.Receipt
}

// settler is where a Receipt came from. It takes the Receipt by value, which keeps that off the heap.
type settler interface {
	settle(ctx context.Context, r Receipt, cost int64) error
}

// Settle makes the charge what it really cost.
//
// If that is more, the rest is charged now, as by Charge. If it is less, only what this very charge still holds
// is given back:
//
//   - on a [TokenBucket], at most the units taken less all the refill since;
//   - on a [LeakyBucket], nothing if another request has queued behind it;
//   - on a window, nothing once the charge has stopped counting;
//   - nothing after a Reset or a change of rule.
//
// It works after ctx has ended. Call it at most once. A zero Receipt does nothing; a negative cost is an error.
func (r Receipt) Settle(ctx context.Context, cost int64) error {
	switch {
	case cost < 0:
		return fmt.Errorf("sluice: Settle: the cost is %d, and must be at least 0", cost)
	case r.settler == nil:
		return nil
	case ctx.Done() != nil:
		ctx = context.WithoutCancel(ctx)
	}
	return r.settler.settle(ctx, r, cost)
}

// ReceiptStore is a [Store] that can settle one particular charge, as all of this project's stores can. A Store
// that wraps another keeps the ability by calling [TakeWithReceipt] on the inner one.
type ReceiptStore interface {
	Store

	// TakeWithReceipt is Take. The Receipt is zero unless the request was allowed.
	TakeWithReceipt(ctx context.Context, key string, n int64) (Decision, Receipt, error)
}

// TakeWithReceipt takes an estimate of n units from key. The Receipt is zero unless the request was allowed.
// In memory it allocates nothing. A store that is not a [ReceiptStore] settles by Charge and Refund.
func TakeWithReceipt(ctx context.Context, store Store, key string, n int64) (Decision, Receipt, error) {
	if store, ok := store.(ReceiptStore); ok {
		return store.TakeWithReceipt(ctx, key, n)
	}
	decision, err := store.Take(ctx, key, n)
	if err != nil || !decision.Allowed {
		return decision, Receipt{}, err
	}
	return decision, NewReceipt(func(ctx context.Context, cost int64) error {
		return settleOn(ctx, store, key, n, cost, func() error { return store.Refund(ctx, key, n-cost) })
	}), nil
}

// NewReceipt returns a Receipt for a [ReceiptStore] of your own. Its Settle calls settle, with a cost that is
// not negative and a context that does not end.
func NewReceipt(settle func(ctx context.Context, cost int64) error) Receipt {
	if settle == nil {
		return Receipt{}
	}
	return Receipt{settler: settleFunc(settle)}
}

type settleFunc func(ctx context.Context, cost int64) error

func (f settleFunc) settle(ctx context.Context, _ Receipt, cost int64) error { return f(ctx, cost) }

// settleOn charges the store if the cost is above the estimate n, and calls giveBack if it is below.
func settleOn(ctx context.Context, store Store, key string, n, cost int64, giveBack func() error) (err error) {
	switch {
	case cost > n:
		_, err = store.Charge(ctx, key, cost-n)
	case cost < n:
		err = giveBack()
	}
	return err
}
