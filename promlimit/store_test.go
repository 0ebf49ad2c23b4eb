package promlimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
	"github.com/sluice/sluice/promlimit"
)

// measured is a wrapped store with a registry of its own.
type measured struct {
	*promlimit.Store

	t        *testing.T
	registry *prometheus.Registry
}

func wrap(t *testing.T, inner sluice.Store) measured {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	store, err := promlimit.Wrap(inner, "api", registry)
	require.NoError(t, err)
	return measured{store, t, registry}
}

// scrape names each series without its prefix, followed by its labels' values: "decisions_total api allowed".
func (m measured) scrape() map[string]float64 {
	m.t.Helper()
	families, err := m.registry.Gather()
	require.NoError(m.t, err)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(m.t, err)
	require.Empty(m.t, problems)

	series := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			words := []string{strings.TrimPrefix(family.GetName(), "sluice_")}
			for _, label := range metric.GetLabel() {
				words = append(words, label.GetValue())
			}
			name := strings.Join(words, " ")
			if histogram := metric.GetHistogram(); histogram != nil {
				series[name+" count"], series[name+" sum"] = float64(histogram.GetSampleCount()), histogram.GetSampleSum()
				for _, bucket := range histogram.GetBucket() {
					series[fmt.Sprint(name, " le ", bucket.GetUpperBound())] = float64(bucket.GetCumulativeCount())
				}
			} else {
				series[name] = metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
			}
		}
	}
	return series
}

func (m measured) shows(want map[string]float64) {
	m.t.Helper()
	assert.Subset(m.t, m.scrape(), want)
}

func TestDecisionsAndKeysAreCountedWithNoSeriesForEachKey(t *testing.T) {
	m := wrap(t, admittest.Frozen(t, "fixed-window 2/h"))
	seriesAtStart := len(m.scrape())
	for i := range 300 {
		decision, err := m.Take(t.Context(), strconv.Itoa(i%100), 1)
		require.NoError(t, err)
		require.Equal(t, i < 200, decision.Allowed)
	}
	m.shows(map[string]float64{
		"decisions_total api allowed": 200, "decisions_total api refused": 100, "errors_total api take": 0,
		"call_duration_seconds api take count": 300, "keys api": 100,
	})
	assert.Len(t, m.scrape(), seriesAtStart)
	assert.NotContains(t, m.scrape(), "down api")
}

func TestEachMethodReturnsAndCountsItsError(t *testing.T) {
	m, ctx := wrap(t, &admittest.Stub{Err: admittest.ErrSecret}), t.Context()
	_, takeErr := m.Take(ctx, "k", 1)
	_, _, receiptErr := m.TakeWithReceipt(ctx, "k", 1)
	_, peekErr := m.Peek(ctx, "k", 1)
	_, chargeErr := m.Charge(ctx, "k", 1)
	for _, err := range []error{takeErr, receiptErr, peekErr, chargeErr, m.WaitN(ctx, "k", 1), m.Refund(ctx, "k", 1), m.Reset(ctx, "k")} {
		require.ErrorIs(t, err, admittest.ErrSecret)
	}
	m.shows(map[string]float64{
		"errors_total api take": 2, "errors_total api peek": 1, "errors_total api charge": 1, "errors_total api wait": 1,
		"errors_total api refund": 1, "errors_total api reset": 1, "decisions_total api allowed": 0, "decisions_total api refused": 0,
	})
	assert.NotContains(t, m.scrape(), "keys api")
}

func TestAnEndedContextIsNotCountedAsAnError(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	for _, ctx := range []context.Context{cancelled, expired} {
		m := wrap(t, &admittest.Stub{Err: ctx.Err()})
		_, err := m.Take(ctx, "k", 1)
		require.ErrorIs(t, err, ctx.Err())
		require.ErrorIs(t, m.WaitN(ctx, "k", 1), ctx.Err())
		m.shows(map[string]float64{"errors_total api take": 0, "errors_total api wait": 0, "decisions_total api refused": 0})
	}
}

func TestADeadlineThatPassesInsideTheStoreIsCountedAsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		m := wrap(t, admittest.Hanging{})
		_, err := m.Take(ctx, "k", 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		m.shows(map[string]float64{"errors_total api take": 1})
	})
}

func TestTimeTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry, err := sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) {
			time.Sleep(250 * time.Millisecond)
			return sluice.TokenBucket{Limit: 1, Per: 2 * time.Second}, nil
		})
		require.NoError(t, err)
		m := wrap(t, registry)
		_, err = m.Take(t.Context(), "k", 1)
		require.NoError(t, err)
		require.NoError(t, m.WaitN(t.Context(), "k", 1))
		require.ErrorIs(t, m.WaitN(t.Context(), "k", 2), sluice.ErrNeverFits)
		m.shows(map[string]float64{
			"call_duration_seconds api take sum": 0.25, "wait_duration_seconds api sum": 2, "wait_duration_seconds api count": 2,
			"call_duration_seconds api take le 0.05": 0, "call_duration_seconds api take le 0.25": 1, "call_duration_seconds api take le 1": 1,
			"decisions_total api allowed": 2, "decisions_total api refused": 1, "keys_dropped_at_cap_total api": 0,
		})
	})
}

func TestConcurrentCallsAreAllCounted(t *testing.T) {
	m := wrap(t, admittest.Frozen(t, "fixed-window 3000/h"))
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 1000 {
				_, err := m.Take(t.Context(), "k", 1)
				assert.NoError(t, err)
			}
		})
	}
	m.scrape()
	callers.Wait()
	m.shows(map[string]float64{"decisions_total api allowed": 3000, "decisions_total api refused": 5000, "call_duration_seconds api take count": 8000})
}

func TestTakeAllCountsOnceAndOnlyOnTheLimitThatRefuses(t *testing.T) {
	loose, tight := wrap(t, admittest.Frozen(t, "fixed-window 10/h")), wrap(t, admittest.Frozen(t, "fixed-window 2/h"))
	for range 5 {
		_, err := sluice.TakeAll(t.Context(), sluice.Claim{Store: loose, N: 1}, sluice.Claim{Store: tight, N: 1})
		require.NoError(t, err)
	}
	loose.shows(map[string]float64{"decisions_total api allowed": 2, "decisions_total api refused": 0})
	tight.shows(map[string]float64{"decisions_total api allowed": 2, "decisions_total api refused": 3})
}

func TestTheReceiptIsTheInnerStoresOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := wrap(t, admittest.Store(t, "fixed-window 5/s"))
		_, old, err := sluice.TakeWithReceipt(t.Context(), m.Store, "k", 1)
		require.NoError(t, err)
		time.Sleep(time.Second)
		_, recent, err := sluice.TakeWithReceipt(t.Context(), m.Store, "k", 2)
		require.NoError(t, err)

		require.NoError(t, old.Settle(t.Context(), 0))
		assert.EqualValues(t, 3, admittest.Remaining(t, m, "k"), "a Refund would have reached the new window")
		require.NoError(t, recent.Settle(t.Context(), 0))
		assert.EqualValues(t, 5, admittest.Remaining(t, m, "k"))
		m.shows(map[string]float64{"undos_total api": 2})
	})
}

func TestADelayThatTheMiddlewareRefusesIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := wrap(t, admittest.Store(t, "leaky-bucket 1/20s capacity=100"))
		handler := httplimit.Middleware(m.Store)(http.NotFoundHandler())
		var requests sync.WaitGroup
		for range 10 {
			requests.Go(func() {
				handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", http.NoBody))
			})
			synctest.Wait()
		}
		requests.Wait()
		m.shows(map[string]float64{"decisions_total api allowed": 2, "decisions_total api refused": 8, "undos_total api": 0})
	})
}

type remote struct {
	sluice.Store

	down bool
}

func (*remote) Outages() uint64   { return 2 }
func (*remote) Fallbacks() uint64 { return 70 }
func (r *remote) Down() bool      { return r.down }

func TestOutages(t *testing.T) {
	store := &remote{down: true}
	m := wrap(t, store)
	m.shows(map[string]float64{"outages_total api": 2, "fallbacks_total api": 70, "down api": 1})
	store.down = false
	m.shows(map[string]float64{"down api": 0})
}

func TestNames(t *testing.T) {
	m := wrap(t, admittest.Frozen(t, "unlimited"))
	_, err := promlimit.Wrap(&remote{}, "login", m.registry)
	require.NoError(t, err)
	m.shows(map[string]float64{"decisions_total api allowed": 0, "decisions_total login allowed": 0})

	_, err = promlimit.Wrap(admittest.Frozen(t, "unlimited"), "api", m.registry)
	require.ErrorAs(t, err, new(prometheus.AlreadyRegisteredError))
	require.True(t, m.registry.Unregister(m.Store))
	_, err = promlimit.Wrap(&remote{}, "api", m.registry)
	require.NoError(t, err)

	for _, name := range []string{"", "\xff"} {
		_, err = promlimit.Wrap(&remote{}, name, nil)
		require.ErrorContains(t, err, "the name must be")
	}
	_, err = promlimit.Wrap(nil, "api", nil)
	require.ErrorContains(t, err, "nil")
}
