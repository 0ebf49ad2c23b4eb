package httplimit_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

// settling returns a handler that settles its request's receipts at costs.
func settling(t *testing.T, costs ...int64) http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		receipts := httplimit.Receipts(r.Context())
		assert.Len(t, receipts, len(costs))
		for i, receipt := range receipts {
			assert.NoError(t, receipt.Settle(r.Context(), costs[i]))
		}
	})
}

var costOfTen = httplimit.WithCost(func(*http.Request) int64 { return 10 })

func TestAHandlerSettlesTheReceiptOfEachLimit(t *testing.T) {
	const rule = "fixed-window 100/m"
	outer, first, second := admittest.Frozen(t, rule), admittest.Frozen(t, rule), admittest.Frozen(t, rule)
	inner := httplimit.Middleware(first, httplimit.WithLimit(second, httplimit.ByAddress()), costOfTen, httplimit.WithReceipts())
	serve(t, httplimit.Middleware(outer, httplimit.WithReceipts())(inner(settling(t, 0, 3, 25)))).get("/")
	assert.EqualValues(t, 100, admittest.Remaining(t, outer, client))
	assert.EqualValues(t, 97, admittest.Remaining(t, first, client))
	assert.EqualValues(t, 75, admittest.Remaining(t, second, client))
}

func TestThereAreNoReceiptsWithoutTheOption(t *testing.T) {
	assert.Equal(t, http.StatusOK, statusOf(t.Context(), httplimit.Middleware(admittest.Allowing())(settling(t))))
}

func TestARequestThatWasNotChargedHasZeroReceipts(t *testing.T) {
	for name, c := range map[string]struct {
		store  *admittest.Stub
		option httplimit.Option
		calls  int
	}{
		"exempt":           {admittest.Allowing(), httplimit.WithExempt(func(*http.Request) bool { return true }), 0},
		"a shadow refusal": {&admittest.Stub{}, httplimit.WithShadowMode(), 1},
		"failing open":     {&admittest.Stub{Err: admittest.ErrSecret}, httplimit.WithFailOpen(), 1},
	} {
		limit := httplimit.Middleware(c.store, c.option, httplimit.WithReceipts(), httplimit.WithLogger(new(admittest.Log).Logger()))
		assert.Equal(t, http.StatusOK, statusOf(t.Context(), limit(settling(t, 50))), name)
		assert.Len(t, c.store.Keys(), c.calls, name)
	}
}

func TestAdmitPutsTheReceiptsInTheRequest(t *testing.T) {
	store := admittest.Frozen(t, "fixed-window 100/m")
	limiter := sluice.Must(httplimit.New(store, costOfTen, httplimit.WithReceipts()))
	serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if limiter.Admit(w, r) {
			settling(t, 4).ServeHTTP(w, r)
		}
	})).get("/")
	assert.EqualValues(t, 96, admittest.Remaining(t, store, client))
}

func TestADelayedRequestSettlesToo(t *testing.T) {
	for _, cost := range []int64{0, 4, 10, 25} {
		synctest.Test(t, func(t *testing.T) {
			store := admittest.Store(t, "leaky-bucket 10/s capacity=1000; fixed-window 100/day")
			sluice.Must(store.Take(t.Context(), client, 10))
			start := time.Now()
			statusOf(t.Context(), httplimit.Middleware(store, costOfTen, httplimit.WithReceipts())(settling(t, cost)))
			assert.Equal(t, time.Second, time.Since(start))
			assert.Equal(t, 90-cost, admittest.Remaining(t, store, client))
		})
	}
}
