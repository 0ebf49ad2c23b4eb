package released

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// tenADay is too slow to regain a unit during a test.
var tenADay = sluice.TokenBucket{Limit: 10, Per: day}

// checkVerbs uses every method of a Store whose rule is tenADay.
func checkVerbs(t *testing.T, store sluice.Store) {
	t.Helper()
	ctx := t.Context()
	assert.EqualValues(t, 7, take(t, store, "key", 3).Remaining)
	require.NoError(t, store.WaitN(ctx, "key", 2))
	require.NoError(t, store.Refund(ctx, "key", 1))
	assert.EqualValues(t, 6, remaining(t, store, "key"))
	require.ErrorIs(t, store.WaitN(ctx, "key", 11), sluice.ErrNeverFits)

	wait, err := store.Charge(ctx, "key", 16)
	require.NoError(t, err)
	assert.Equal(t, day, wait.Round(time.Hour))
	assert.False(t, take(t, store, "key", 1).Allowed)

	require.NoError(t, store.Reset(ctx, "key"))
	assert.EqualValues(t, 10, remaining(t, store, "key"))
}

func TestStoresInMemory(t *testing.T) {
	checkVerbs(t, newStore(tenADay))
	checkVerbs(t, sluice.Must(sluice.NewRegistry(always(tenADay))))
}

func TestTakeAll(t *testing.T) {
	firms, users := perHour(10), perHour(1)
	var allowed []bool
	for _, user := range []string{"first", "first", "second"} {
		d, err := sluice.TakeAll(t.Context(),
			sluice.Claim{Store: firms, Key: "firm", N: 1},
			sluice.Claim{Store: users, Key: user, N: 1})
		require.NoError(t, err)
		allowed = append(allowed, d.Allowed)
	}
	assert.Equal(t, []bool{true, false, true}, allowed)
	assert.EqualValues(t, 8, remaining(t, firms, "firm"))
}

// ownStore is a user's Store, with exactly the methods of the released interface.
type ownStore struct {
	inner   sluice.Store
	refunds int
}

func (s *ownStore) Peek(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	return s.inner.Peek(ctx, key, n)
}

func (s *ownStore) Take(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	return s.inner.Take(ctx, key, n)
}

func (s *ownStore) WaitN(ctx context.Context, key string, n int64) error {
	return s.inner.WaitN(ctx, key, n)
}

func (s *ownStore) Charge(ctx context.Context, key string, n int64) (time.Duration, error) {
	return s.inner.Charge(ctx, key, n)
}

func (s *ownStore) Refund(ctx context.Context, key string, n int64) error {
	s.refunds++
	return s.inner.Refund(ctx, key, n)
}

func (s *ownStore) Reset(ctx context.Context, key string) error { return s.inner.Reset(ctx, key) }

// racedStore shows plenty of room to every Peek, as if a racing caller used it all just afterwards.
type racedStore struct{ sluice.Store }

func (racedStore) Peek(context.Context, string, int64) (sluice.Decision, error) {
	return sluice.Decision{Allowed: true, Remaining: 1000, Rule: sluice.SlidingLog{Limit: 1000, Per: day}}, nil
}

// loseARace charges store in a TakeAll whose second claim is refused, and checks that the charge is given back.
func loseARace(t *testing.T, store sluice.Store) {
	t.Helper()
	d, err := sluice.TakeAll(t.Context(),
		sluice.Claim{Store: store, Key: "key", N: 4},
		sluice.Claim{Store: racedStore{newStore(sluice.Blocked{})}, Key: "key", N: 1})
	require.NoError(t, err)
	assert.False(t, d.Allowed)
	assert.EqualValues(t, 10, remaining(t, store, "key"))
}

func TestAStoreOfYourOwnGetsARefund(t *testing.T) {
	own := &ownStore{inner: perHour(10)}
	loseARace(t, own)
	assert.Equal(t, 1, own.refunds)
}

// The release called this an Undoer. CHANGELOG.md has the upgrade step.
type ownReceipts struct{ ownStore }

var _ sluice.ReceiptStore = (*ownReceipts)(nil)

func (s *ownReceipts) TakeWithReceipt(ctx context.Context, key string, n int64) (sluice.Decision, sluice.Receipt, error) {
	return sluice.TakeWithReceipt(ctx, s.inner, key, n)
}

func TestAReceiptStoreOfYourOwnGetsNoRefund(t *testing.T) {
	own := &ownReceipts{ownStore{inner: perHour(10)}}
	loseARace(t, own)
	assert.Zero(t, own.refunds)
}
