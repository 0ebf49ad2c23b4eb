package integration_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func TestAnAbandonedPlaceGoesToTheNextOnRedis(t *testing.T) {
	redis, delays := redistest.Start(t), make(chan time.Duration, 1)
	machine := func() http.Handler {
		store, err := redislimit.Open(redis.URL(), "api", sluice.LeakyBucket{Limit: 1, Per: time.Hour, Capacity: 10}, redislimit.WithTimeout(5*time.Second))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, store.Close()) })
		return httplimit.Middleware(store, httplimit.WithMaxDelay(24*time.Hour),
			httplimit.WithDecisionHook(func(_ *http.Request, d sluice.Decision) { delays <- d.Delay }))(http.NotFoundHandler())
	}
	// queue checks the hour of a new request's place. HangUp returns once the middleware has.
	queue := func(machine http.Handler, hour time.Duration) (hangUp func()) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		returned := make(chan struct{})
		go func() {
			defer close(returned)
			machine.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", http.NoBody))
		}()
		hangUp = func() {
			cancel()
			<-returned
		}
		t.Cleanup(hangUp)
		require.Equal(t, hour*time.Hour, (<-delays).Round(time.Hour))
		return hangUp
	}
	one, other := machine(), machine()
	queue(one, 0)

	first, second := queue(one, 1), queue(one, 2)
	queue(one, 3)
	first()
	second()
	queue(other, 2) // the third has moved up, and the last two places went back to Redis

	kept := queue(one, 3)
	queue(other, 4)
	kept()
	queue(other, 5)
	queue(one, 3)
	queue(one, 6)
}
