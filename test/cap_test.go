package sluice_test

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

const defaultMaxBytes = 256 << 20

func TestAKeyedRefusesARuleOfWhichTooFewKeysFit(t *testing.T) {
	for _, large := range parsedRules("sliding-log 1000000/m", "token-bucket 5/s; sliding-log 17000/m") {
		_, err := sluice.NewKeyed[int](large)
		require.ErrorIs(t, err, sluice.ErrInvalidRule)
		require.ErrorContains(t, err, "SlidingWindow")

		keyed := sluice.Must(sluice.NewKeyed[int](parsed("sliding-log 16000/m")))
		require.ErrorContains(t, keyed.SetRule(large), "SlidingWindow")
		assert.Equal(t, parsed("sliding-log 16000/m"), keyed.Rule())

		require.NoError(t, errorOf(sluice.NewKeyed[int](large, sluice.WithMaxKeys(3))))
	}
}

// A store reads its clock in the middle of rebuilding a shard, so a clock can measure the heap at those moments.
func TestTheDefaultCapHoldsAtThePeak(t *testing.T) {
	if testing.Short() {
		t.Skip("it fills 256 MiB on one goroutine")
	}
	for _, c := range []struct {
		from, to string
		keys     int // about how many fit
	}{
		{"sliding-log 4100/h", "sliding-log 16000/h", 4000},
		{"sliding-window 100/h", "sliding-window 100/h slots=100", 250_000},
	} {
		forTypes(t, typesWithKeys, parsedRules(c.from), func(t *testing.T, typ storeType, rule sluice.Rule) {
			empty, peak, readings, every := liveHeap(), int64(0), 0, math.MaxInt
			p := newProbe(t, typ, rule, sluice.WithClock(func() time.Time {
				if readings++; readings%every == 0 {
					peak = max(peak, liveHeap()-empty)
				}
				return midnight
			}))
			for i := 0; p.Stats().DroppedAtCap < uint64(c.keys/20); i++ {
				p.on(strconv.Itoa(i)).allow(1)
			}
			peak, every = liveHeap()-empty, c.keys/60
			require.NoError(t, p.SetRule(parsed(c.to)))
			every = c.keys / 3
			for i := range c.keys / 5 { // A Registry changes a key's rule when the key is next used.
				p.on(strconv.Itoa(i)).peek(1)
			}
			t.Logf("the peak is %d MiB", peak>>20)
			assert.LessOrEqual(t, peak, int64(defaultMaxBytes))
			assert.Greater(t, peak, int64(defaultMaxBytes/2))
		})
	}
}

// flood is invented keys, sent to a registry that gives unknown keys a free plan of 5. Some customers are there before
// it, and more come during it.
type flood struct {
	free                         sluice.Rule
	maxKeys, customers, invented int
	padding                      string // of each invented key
}

func (f flood) run(t *testing.T) {
	var maxKeys sluice.Option
	if f.maxKeys > 0 {
		maxKeys = sluice.WithMaxKeys(f.maxKeys)
	}
	g := sluice.Must(sluice.NewRegistry(func(_ context.Context, key string) (sluice.Rule, error) {
		if strings.HasPrefix(key, "customer") {
			return daily(20), nil
		}
		return f.free, nil
	}, maxKeys, sluice.WithClock(conformance.NewClock(midnight).Now)))
	p := &probe{builtStore: builtStore{Subject: conformance.Subject{Store: g}}, t: t}

	require.Equal(t, 5, p.on("drained").passes(6))
	for i := range f.customers {
		p.on(fmt.Sprint("customer ", i)).take(1)
	}
	for i := range f.invented {
		p.on(strconv.Itoa(i) + f.padding).take(1)
		if i%5000 == 4999 {
			require.Equal(t, 20, p.on(fmt.Sprint("customer new ", i)).passes(21), "after %d keys", i)
			require.Zero(t, p.on("drained").passes(1), "after %d keys", i)
		}
	}
	require.Positive(t, g.Stats().DroppedAtCap)
	for i := range f.customers {
		require.Equal(t, 19, p.on(fmt.Sprint("customer ", i)).passes(20))
	}
}

func TestAFloodOfInventedKeysCostsCustomersNothingAndFreesNoKey(t *testing.T) {
	for _, free := range eachKindAndAll(5, time.Hour) {
		t.Run(fmt.Sprint(free), func(t *testing.T) { flood{free: free, maxKeys: 2000, customers: 100, invented: 20_000}.run(t) })
	}
	free := parsed("token-bucket 5/h")
	t.Run("most keys are customers", flood{free: free, maxKeys: 10_000, customers: 7000, invented: scaled(200_000)}.run)
	t.Run("the default cap", func(t *testing.T) {
		if testing.Short() {
			t.Skip("it fills 256 MiB on one goroutine")
		}
		flood{free: free, customers: 100, invented: 200_000, padding: strings.Repeat("x", 1200)}.run(t)
	})
}
