package goredis_test

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

var (
	seed   = flag.Uint64("seed", 1, "of the faults in TestTheBoundHoldsThroughRandomFaults")
	faults = flag.Int("faults", 16, "how many of them")
)

const (
	workerAddr, workerLibrary = "SLUICE_TEST_WORKER_ADDR", "SLUICE_TEST_WORKER_LIBRARY"

	workers = 4
)

// A limit admits at most capacity + rate·t in any t seconds.
type limit struct {
	rule           sluice.Rule
	capacity, rate float64
}

var limits = map[string]limit{
	"bucket": {sluice.TokenBucket{Limit: 200, Per: time.Second, Burst: 20}, 20, 200},
	"window": {sluice.SlidingWindow{Limit: 40, Per: 200 * ms}, 40, 200},
	"login":  {login, 5, 0},
}

// report is what one process admitted under one limit.
type report struct {
	ByRedis, ByFallback float64
	Outages, Seconds    float64 // on the fallback
}

func TestMain(m *testing.M) {
	if addr := os.Getenv(workerAddr); addr != "" {
		work(libraries[os.Getenv(workerLibrary)], addr)
		return
	}
	m.Run()
}

// work is one of the processes, with default options. It says when it has counted the others, and then asks for
// more than each limit allows until its input ends.
func work(lib library, addr string) {
	c, _ := lib(endpoint{addr: addr})
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		sluice.Must(io.Copy(io.Discard, os.Stdin))
		stop()
	}()
	reports := map[string]*report{}
	var counting, calling sync.WaitGroup
	counting.Add(len(limits))
	for name, limit := range limits {
		l, r := sluice.Must(c.New(name, limit.rule)), new(report)
		reports[name] = r
		calling.Go(func() {
			for sluice.Must(l.Peek(context.Background(), "k", 1)).Degraded || l.Machines() < workers {
				time.Sleep(10 * ms)
			}
			counting.Done()
			r.call(ctx, l)
		})
	}
	counting.Wait()
	fmt.Println("ready")
	calling.Wait()
	fmt.Println(string(sluice.Must(json.Marshal(reports))))
}

func (r *report) call(ctx context.Context, l *redislimit.Limiter) {
	// The fallback's time counts from the last decision that came from Redis.
	for last := time.Now(); ctx.Err() == nil; time.Sleep(2 * ms) {
		fallbacks, asked := l.Fallbacks(), time.Now()
		d := sluice.Must(l.Take(context.Background(), "k", 1))
		switch {
		case d.Degraded != (l.Fallbacks() > fallbacks):
			panic("Degraded does not say who decided")
		case d.Allowed && d.Degraded:
			r.ByFallback++
		case d.Allowed:
			r.ByRedis++
		}
		if d.Degraded {
			asked = time.Now()
			r.Seconds += asked.Sub(last).Seconds()
		}
		last = asked
	}
	r.Outages = float64(l.Outages())
}

// startWorker returns what waits for the process to be ready, and what stops it.
func startWorker(t *testing.T, library, addr string) (await func(), stop func() map[string]report) {
	t.Helper()
	process := exec.CommandContext(t.Context(), sluice.Must(os.Executable()))
	process.Env, process.Stderr = append(os.Environ(), workerAddr+"="+addr, workerLibrary+"="+library), os.Stderr
	input, output := sluice.Must(process.StdinPipe()), bufio.NewReader(sluice.Must(process.StdoutPipe()))
	require.NoError(t, process.Start())
	await = func() { require.Equal(t, "ready\n", sluice.Must(output.ReadString('\n'))) }
	return await, func() (reports map[string]report) {
		require.NoError(t, input.Close())
		require.NoError(t, json.NewDecoder(output).Decode(&reports))
		require.NoError(t, process.Wait())
		return reports
	}
}

// The bound is that of docs/redis.md. Run it longer, or on other faults, with -faults=200 -seed=7.
func TestTheBoundHoldsThroughRandomFaults(t *testing.T) {
	t.Parallel()
	primary, replica := redistest.StartPair(t)
	var relays []*redistest.Relay
	var awaits []func()
	var stops []func() map[string]report
	began := time.Now()
	for i := range workers {
		relays = append(relays, redistest.StartRelay(t, primary.Addr))
		await, stop := startWorker(t, []string{"valkey-go", "go-redis"}[i%2], relays[i].Addr)
		awaits, stops = append(awaits, await), append(stops, stop)
	}
	for _, await := range awaits {
		await()
	}

	random, losses := rand.New(rand.NewPCG(*seed, 0)), 0.0 //nolint:gosec // The run must be repeatable.
	pause := func() { time.Sleep(time.Duration(50+random.IntN(700)) * ms) }
	for range *faults {
		some := relays[random.IntN(workers):]
		switch random.IntN(5) {
		case 0:
			primary.Freeze()
			pause()
			primary.Thaw()
		case 1:
			primary.Kill()
			pause()
			primary.Restart()
			losses++
		case 2:
			for _, relay := range some {
				relay.SetRoundTrip(time.Duration(60+random.IntN(300)) * ms)
			}
			pause()
			for _, relay := range some {
				relay.SetRoundTrip(0)
			}
		case 3:
			primary, replica = replica, primary
			replica.Follow(primary)
			for _, relay := range relays {
				relay.Redirect(primary.Addr)
			}
			losses++
		case 4:
			for _, relay := range some {
				relay.HangUp()
			}
		}
		pause()
	}

	byRedis, byFallback := map[string]float64{}, map[string]float64{}
	for i, stop := range stops {
		for name, r := range stop() {
			limit := limits[name]
			byRedis[name], byFallback[name] = byRedis[name]+r.ByRedis, byFallback[name]+r.ByFallback
			bound := r.Outages*(limit.capacity/workers+1) + r.Seconds*limit.rate/workers
			if limit.rate == 0 {
				bound = losses * (limit.capacity/workers + 1) // It is known to be used up, unless Redis has lost it.
			}
			assert.LessOrEqual(t, r.ByFallback, bound, "%s, on process %d: %+v", name, i, r)
			assert.Positive(t, r.Outages)
		}
	}
	for name, limit := range limits {
		allowed := limit.capacity*(1+losses) + limit.rate*time.Since(began).Seconds()
		t.Logf("%s: Redis admitted %.0f and the fallbacks %.0f, where the rule and %.0f losses allow %.0f", name, byRedis[name], byFallback[name], losses, allowed)
		assert.LessOrEqual(t, byRedis[name], allowed, name)
		assert.Positive(t, byRedis[name], name)
	}
}
