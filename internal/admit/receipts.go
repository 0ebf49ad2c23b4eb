package admit

import (
	"context"
	"slices"

	"github.com/sluice/sluice"
)

type receiptsKey struct{}

// WithReceipts returns ctx with the request's receipts after those of any outer limiter. A request that was
// not charged has none, and gets zero ones, so that a handler can always index them by limit.
func (g *Guard[R]) WithReceipts(ctx context.Context, receipts []sluice.Receipt) context.Context {
	if receipts == nil {
		receipts = make([]sluice.Receipt, len(g.config.Limits))
	}
	return context.WithValue(ctx, receiptsKey{}, slices.Concat(Receipts(ctx), receipts))
}

// Receipts returns what [Guard.WithReceipts] put in ctx.
func Receipts(ctx context.Context) []sluice.Receipt {
	receipts, _ := ctx.Value(receiptsKey{}).([]sluice.Receipt)
	return receipts
}
