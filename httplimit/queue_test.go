package httplimit_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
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

// crowd sends requests that hang up, inside a synctest bubble, and records those that are served.
type crowd struct {
	t        *testing.T
	start    time.Time
	requests sync.WaitGroup

	mu     sync.Mutex
	served []service
}

type service struct {
	at   time.Duration
	cost int64
}

func newCrowd(t *testing.T) *crowd { return &crowd{t: t, start: time.Now()} }

func costOf(r *http.Request) int64 { return sluice.Must(strconv.ParseInt(r.URL.RawQuery, 10, 64)) }

// machine returns a middleware of its own, as another process that shares the store would have.
func (c *crowd) machine(store sluice.Store, opts ...httplimit.Option) http.Handler {
	return httplimit.Middleware(store, append(opts, httplimit.WithCost(costOf))...)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.served = append(c.served, service{time.Since(c.start), costOf(r)})
	}))
}

// send returns once the request is answered or asleep. Its context has no deadline, like that of a real one.
func (c *crowd) send(machine http.Handler, cost int64, patience time.Duration) {
	ctx, hangUp := context.WithCancel(c.t.Context())
	time.AfterFunc(patience, hangUp)
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/?"+strconv.FormatInt(cost, 10), http.NoBody)
	c.requests.Go(func() { machine.ServeHTTP(httptest.NewRecorder(), r) })
	synctest.Wait()
}

func (c *crowd) finish() []service {
	c.requests.Wait()
	return c.served
}

// withoutReceipts hides all but the methods of Store.
type withoutReceipts struct{ sluice.Store }

func TestAQueueKeepsItsRateWhenClientsHangUp(t *testing.T) {
	const queue, minutes = "leaky-bucket 60/m", 5
	for name, c := range map[string]struct {
		rule, second string
		machines     int
		costs        []int64
		foreign      bool
	}{
		"one machine":               {rule: queue, machines: 1, costs: []int64{1}},
		"three machines":            {rule: queue, machines: 3, costs: []int64{1}},
		"a cost of 3":               {rule: queue, machines: 2, costs: []int64{3}},
		"mixed costs":               {rule: queue, machines: 1, costs: []int64{1, 2, 3, 4, 5}},
		"a second limit":            {rule: queue, second: "fixed-window 400/day", machines: 2, costs: []int64{1}},
		"a second queue":            {rule: queue, second: "leaky-bucket 120/m", machines: 1, costs: []int64{1}},
		"an All":                    {rule: "fixed-window 400/day; " + queue, machines: 2, costs: []int64{1}},
		"an All that names another": {rule: "token-bucket 5/s; " + queue, machines: 2, costs: []int64{1}},
		"a store without receipts":  {rule: queue, machines: 2, costs: []int64{1}, foreign: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				people, random, store := newCrowd(t), rand.New(rand.NewPCG(1, 2)), admittest.Store(t, c.rule)
				if c.foreign {
					store = withoutReceipts{store}
				}
				var second httplimit.Option
				if c.second != "" {
					second = httplimit.WithLimit(admittest.Store(t, c.second), httplimit.ByAddress())
				}
				var machines []http.Handler
				for range c.machines {
					machines = append(machines, people.machine(store, second))
				}
				for range minutes * 120 {
					people.send(machines[random.IntN(len(machines))], c.costs[random.IntN(len(c.costs))], 10*time.Second+time.Millisecond)
					time.Sleep(500 * time.Millisecond)
				}

				var units [minutes + 1]int64
				var free time.Duration
				for _, s := range people.finish() {
					require.GreaterOrEqual(t, s.at, free, "requests must be evenly spaced")
					free = s.at + time.Duration(s.cost)*time.Second
					units[s.at/time.Minute] += s.cost
				}
				t.Log("units served in each minute:", units)
				for _, got := range units[:minutes] {
					assert.InDelta(t, 60, got, 6)
				}
			})
		})
	}
}

func TestMixedCostsOnSeveralMachinesKeepToTheRule(t *testing.T) {
	const machines, dearest = 3, 5
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			people, random, store := newCrowd(t), rand.New(rand.NewPCG(seed, 0)), admittest.Store(t, "leaky-bucket 60/m")
			var handlers [machines]http.Handler
			for i := range handlers {
				handlers[i] = people.machine(store)
			}
			for range 300 {
				people.send(handlers[random.IntN(machines)], 1+random.Int64N(dearest), time.Duration(random.Int64N(int64(20*time.Second))))
				time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
			}
			// A request can start on units that lie on both sides of another machine's, so each machine can
			// be up to one request early.
			var free time.Duration
			var units int64
			for _, s := range people.finish() {
				require.GreaterOrEqual(t, s.at, free-(machines-1)*dearest*time.Second)
				free, units = max(free, s.at)+time.Duration(s.cost)*time.Second, units+s.cost
			}
			assert.Greater(t, units, int64(120), "of about 160")
		})
	}
}

func TestLaterRequestsMoveUpAndTheLastPlaceIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		people, store := newCrowd(t), admittest.Store(t, "leaky-bucket 1/s capacity=10")
		machine := people.machine(store)
		people.send(machine, 1, time.Hour)
		people.send(machine, 3, time.Millisecond)
		people.send(machine, 1, time.Hour)
		people.send(machine, 2, time.Hour)
		people.send(machine, 1, time.Hour)
		time.Sleep(2 * time.Millisecond)
		assert.EqualValues(t, 5, admittest.Remaining(t, store, client))
		assert.Equal(t, []service{{0, 1}, {time.Second, 1}, {2 * time.Second, 2}, {4 * time.Second, 1}}, people.finish())
	})
}

func TestAPlaceThatCannotBeGivenBack(t *testing.T) {
	// abandon leaves one machine with a spare place at 1 s, and another machine's request behind it.
	abandon := func(t *testing.T, store sluice.Store) (*crowd, http.Handler) {
		people := newCrowd(t)
		one := people.machine(store)
		people.send(one, 1, time.Hour)
		people.send(one, 1, time.Millisecond)
		people.send(people.machine(store), 1, time.Hour)
		time.Sleep(2 * time.Millisecond)
		return people, one
	}
	const rule = "leaky-bucket 1/s capacity=3"

	t.Run("goes to the next arrival, even if the store is full", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			people, one := abandon(t, admittest.Store(t, rule))
			people.send(one, 1, time.Hour)
			assert.Equal(t, []service{{0, 1}, {time.Second, 1}, {2 * time.Second, 1}}, people.finish())
		})
	})
	t.Run("does not let a blocked key through", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			keyed := sluice.Must(sluice.NewKeyed[string](sluice.Must(sluice.ParseRule(rule))))
			people, one := abandon(t, sluice.AsStore(keyed))
			require.NoError(t, keyed.SetRule(sluice.Blocked{}))
			people.send(one, 1, time.Hour)
			assert.Equal(t, []service{{0, 1}, {2 * time.Second, 1}}, people.finish())
		})
	})
	t.Run("does not delay a key that was reset", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			store := admittest.Store(t, rule)
			people, one := abandon(t, store)
			require.NoError(t, store.Reset(t.Context(), client))
			people.send(one, 1, time.Hour)
			assert.Equal(t, []service{{0, 1}, {2 * time.Millisecond, 1}, {2 * time.Second, 1}}, people.finish())
		})
	})
	t.Run("is not refunded from under the request behind it", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			people, one := abandon(t, withoutReceipts{admittest.Store(t, rule)})
			time.Sleep(time.Second)
			people.send(one, 1, time.Hour)
			assert.Equal(t, []service{{0, 1}, {2 * time.Second, 1}, {3 * time.Second, 1}}, people.finish())
		})
	})
	t.Run("stops counting toward a window if nobody takes it", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			store := admittest.Store(t, rule+"; fixed-window 4/day")
			people, _ := abandon(t, store)
			people.finish()
			time.Sleep(time.Minute)
			assert.EqualValues(t, 2, admittest.Remaining(t, store, client))
		})
	})
}

// distant is a store whose answers take a while to arrive, so that calls overlap as they do on Redis.
type distant struct{ sluice.Store }

const latency = 20 * time.Millisecond

func (d distant) Peek(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	defer time.Sleep(latency)
	return d.Store.Peek(ctx, key, n)
}

func (d distant) Take(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	defer time.Sleep(latency)
	return d.Store.Take(ctx, key, n)
}

func (d distant) TakeWithReceipt(ctx context.Context, key string, n int64) (sluice.Decision, sluice.Receipt, error) {
	defer time.Sleep(latency)
	return sluice.TakeWithReceipt(ctx, d.Store, key, n)
}

func TestAFloodOfLateRequestsDoesNotTakeThePlacesOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		people, store := newCrowd(t), distant{admittest.Store(t, "leaky-bucket 1/s capacity=1000")}
		machines := []http.Handler{people.machine(store), people.machine(store)}
		for i := range 2 * 60 * 150 {
			people.send(machines[i%2], 1, time.Hour)
			time.Sleep(time.Second / 150)
		}
		assert.InDelta(t, 150, len(people.finish()), 3, "two minutes of the flood, and 30 s of queue")
	})
}
