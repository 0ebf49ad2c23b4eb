package httplimit_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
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
	t.Run("with no body", func(t *testing.T) { disconnectWhileWaiting(t, "") })
	t.Run("with a body", func(t *testing.T) { disconnectWhileWaiting(t, strings.Repeat("x", 10_000)) })
}

func disconnectWhileWaiting(t *testing.T, body string) {
	queue, plan := admittest.Frozen(t, "leaky-bucket 1/h capacity=5"), admittest.Frozen(t, "fixed-window 3/h")
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	handler := httplimit.Middleware(queue, httplimit.WithLimit(plan, httplimit.ByAddress()), httplimit.WithMaxDelay(2*time.Hour),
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

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.server.URL, strings.NewReader(body))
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

func TestTheFirstLateRequestOfAMiddlewareIsNotCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, rule := range []string{"leaky-bucket 1/s capacity=5", "fixed-window 4/h; leaky-bucket 1/s capacity=5"} {
			store := admittest.Store(t, rule)
			before := sluice.Must(store.Take(t.Context(), client, 1)).Remaining
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			assert.Equal(t, http.StatusTooManyRequests, statusOf(ctx, httplimit.Middleware(store)(ok)), rule)
			cancel()
			assert.Equal(t, before, admittest.Remaining(t, store, client), rule)
		}
	})
}

func TestADelayOverTheLongestIsRefused(t *testing.T) {
	server := func(s *http.Server) func(context.Context) context.Context {
		return func(ctx context.Context) context.Context { return context.WithValue(ctx, http.ServerContextKey, s) }
	}
	for name, c := range map[string]struct {
		option httplimit.Option
		within func(context.Context) context.Context
		served int // one each 3.6 s, from 0
		retry  string
	}{
		"the default":     {nil, server(&http.Server{}), 9, "3"},
		"WithMaxDelay":    {httplimit.WithMaxDelay(time.Minute), server(&http.Server{WriteTimeout: time.Second}), 17, "2"},
		"no delay at all": {httplimit.WithMaxDelay(0), server(&http.Server{}), 1, "4"},
		"a WriteTimeout":  {nil, server(&http.Server{WriteTimeout: 10 * time.Second, ReadTimeout: time.Second}), 3, "1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := admittest.Store(t, "leaky-bucket 1000/h")
			handler, ctx := httplimit.Middleware(store, c.option)(ok), c.within(t.Context())
			var requests sync.WaitGroup
			answers := make(chan *httptest.ResponseRecorder, 1000)
			for range 1000 {
				requests.Go(func() { answers <- record(ctx, handler) })
			}
			synctest.Wait()
			assert.EqualValues(t, 1000-c.served, admittest.Remaining(t, store, client), name)
			requests.Wait()
			close(answers)
			retryAfter := map[string]int{}
			for answer := range answers {
				retryAfter[answer.Header().Get("Retry-After")]++
			}
			assert.Equal(t, c.served, retryAfter[""], name)
			assert.Positive(t, retryAfter[c.retry], name)
		})
	}
}

func TestTheHeadersOfALateRequestBlameOnlyAQueue(t *testing.T) {
	for rule, want := range map[string]string{
		"leaky-bucket 1/m capacity=9":                     `30 "1/60s";r=0;t=30 "1/60s";q=1;w=60 1 0`,
		"leaky-bucket 1/m capacity=9; fixed-window 5/day": `30 - - - -`,
	} {
		s := limited(t, admittest.Frozen(t, rule))
		require.Equal(t, 1, s.passes(1, "/"))
		assert.Equal(t, want, quotaHeaders(s.get("/").header), rule)
	}
}

func TestADelayedRequestKeepsItsBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		long := strings.Repeat("0123456789", 100_000)
		for _, c := range []struct {
			body   io.Reader
			length int64
			want   string
			err    error
		}{
			{strings.NewReader("hello"), 5, "hello", nil},
			{strings.NewReader(long), int64(len(long)), long, nil},
			{strings.NewReader(long), 100, long, nil}, // as after decompression
			{io.MultiReader(strings.NewReader("he"), iotest.ErrReader(io.ErrUnexpectedEOF)), 5, "he", io.ErrUnexpectedEOF},
		} {
			store := admittest.Store(t, "leaky-bucket 1/s capacity=2")
			sluice.Must(store.Take(t.Context(), client, 1))
			r, w := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", c.body), httptest.NewRecorder()
			r.ContentLength = c.length
			require.True(t, sluice.Must(httplimit.New(store)).Admit(w, r))
			got, err := io.ReadAll(r.Body)
			assert.Equal(t, c.err, err)
			assert.Equal(t, c.want, string(got))
			assert.NoError(t, r.Body.Close())
		}
	})
}
