package httplimit_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

func TestALeakyBucketGivesTheHandlerAnEvenFlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, arrivals := time.Now(), make(chan time.Duration, 25)
		handler := httplimit.Middleware(admittest.Store(t, "leaky-bucket 10/s capacity=20"))(
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrivals <- time.Since(start) }))
		var requests sync.WaitGroup
		for range 25 {
			requests.Go(func() { statusOf(t.Context(), handler) })
		}
		requests.Wait()
		require.Len(t, arrivals, 20)
		for i := range 20 {
			assert.Equal(t, time.Duration(i)*100*time.Millisecond, <-arrivals)
		}
	})
}

func TestAClientThatDisconnectsStopsWaitingAndIsNotCharged(t *testing.T) {
	queue, plan := admittest.Frozen(t, "leaky-bucket 1/h capacity=5"), admittest.Frozen(t, "fixed-window 3/h")
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	handler := httplimit.Middleware(queue, httplimit.WithLimit(plan, httplimit.ByAddress()),
		httplimit.WithDecisionHook(func(_ *http.Request, d sluice.Decision) {
			if d.Delay > 0 {
				disconnect()
			}
		}))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { assert.Equal(t, "/first", r.URL.Path) }))
	returned := make(chan struct{}, 2)
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r)
		returned <- struct{}{}
	}))
	s.get("/first")

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.server.URL, http.NoBody)
	require.NoError(t, err)
	_, err = s.server.Client().Do(request) //nolint:bodyclose // there is no response
	require.ErrorIs(t, err, context.Canceled)
	<-returned
	<-returned // without waiting for its Delay of an hour
	assert.EqualValues(t, 4, admittest.Remaining(t, queue, client))
	assert.EqualValues(t, 2, admittest.Remaining(t, plan, client))
}

func TestADelayPastTheDeadlineIsRefusedAtOnceAndIsNotCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		handler := httplimit.Middleware(admittest.Store(t, "leaky-bucket 1/s capacity=100"))(ok)
		require.Equal(t, http.StatusOK, statusOf(t.Context(), handler))

		shortDeadline, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		for range 10 {
			assert.Equal(t, http.StatusTooManyRequests, statusOf(shortDeadline, handler))
		}
		assert.Zero(t, time.Since(start))

		assert.Equal(t, http.StatusOK, statusOf(t.Context(), handler))
		assert.Equal(t, time.Second, time.Since(start))
	})
}
