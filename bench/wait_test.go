package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

func waitLoop(l *sluice.Limiter) harness.Loop {
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Wait(ctx) == nil)
		}
		return admitted
	}
}

// BenchmarkWait times a Wait that need not sleep.
func BenchmarkWait(b *testing.B) {
	harness.Compare(b, limiterRows("", ample, harness.Admit,
		limiter{"sluice", func(q quota) harness.Loop { return waitLoop(sluice.Must(sluice.New(tokenBucket(q)))) }},
		limiter{"sluice-allow", sluiceBucket.build},
		limiter{timeRate.name, func(q quota) harness.Loop {
			l := newRate(q)
			return func(_, n int) (admitted int) {
				for range n {
					admitted += harness.One(l.Wait(ctx) == nil)
				}
				return admitted
			}
		}},
		limiter{jujuBucket.name, func(q quota) harness.Loop {
			l := newJuju(q)
			return func(_, n int) int {
				for range n {
					l.Wait(1)
				}
				return n
			}
		}},
		uberPacer,
	)...)
}

type waitFunc = func(context.Context) error

// A pacer is one implementation of a Wait that sleeps. Beside a sleep, a closure costs nothing.
type pacer struct {
	name    string
	cancels bool
	build   func(quota) waitFunc
}

var pacers = []pacer{
	{"sluice", true, func(q quota) waitFunc { return sluice.Must(sluice.New(tokenBucket(q))).Wait }},
	{"sluice-leaky", true, func(q quota) waitFunc { return sluice.Must(sluice.New(leakyBucket(q))).Wait }},
	{timeRate.name, true, func(q quota) waitFunc { return newRate(q).Wait }},
	{jujuBucket.name, false, func(q quota) waitFunc {
		l := newJuju(q)
		return func(context.Context) error { l.Wait(1); return nil }
	}},
	{uberPacer.name, false, func(q quota) waitFunc {
		l := newUber(q)
		return func(context.Context) error { l.Take(); return nil }
	}},
}

// BenchmarkPace reports how much of its rate a loop of Wait reaches at burst 1, and on how much of a core.
func BenchmarkPace(b *testing.B) {
	var rows []harness.Row
	for _, goroutines := range []int{1, 1000} {
		for _, rate := range []int{100, 1000, 10_000, 100_000} {
			for _, p := range pacers {
				if backlog := time.Duration(goroutines) * time.Second / time.Duration(rate); !p.cancels && backlog > 100*time.Millisecond {
					continue // its waiters cannot be cancelled, and would go on sleeping during other rows
				}
				rows = append(rows, harness.Row{
					Name:  fmt.Sprintf("goroutines=%d/rate=%d/impl=%s", goroutines, rate, p.name),
					Build: func() harness.Sampler { return p.pace(goroutines, rate) },
				})
			}
		}
	}
	harness.CompareOnAllCores(b, rows...)
}

func (p pacer) pace(goroutines, rate int) harness.Sampler {
	return func(length time.Duration) (harness.Sample, error) {
		running, stop := context.WithCancel(ctx)
		defer stop()
		var (
			passed  atomic.Int64
			end     sync.Once
			sample  harness.Sample
			err     error
			waiters sync.WaitGroup
		)
		watch := startStopwatch()
		wait := p.build(quota{Limit: int64(rate), Per: time.Second, Burst: 1})
		for range goroutines {
			waiters.Go(func() {
				for running.Err() == nil && wait(running) == nil {
					// The sample ends when a call is admitted, so that it spans whole intervals.
					if passed.Add(1) > 1 && time.Since(watch.start) >= length {
						end.Do(func() { sample, err = watch.paced(p.name, passed.Load()-1, int64(rate)); stop() })
					}
				}
			})
		}
		waiters.Wait()
		if sample.Calls == 0 {
			return sample, errors.New("every Wait failed")
		}
		return sample, err
	}
}

type stopwatch struct {
	start time.Time
	cpu   time.Duration
}

func startStopwatch() stopwatch { return stopwatch{time.Now(), harness.CPUTime()} }

// clockSlack is how far the counter clock may run ahead of the monotonic one.
const clockSlack = 10 * time.Microsecond

// paced reports on the units that passed beyond the first burst. Sluice's rows fail if they exceed the rate.
func (s stopwatch) paced(impl string, units, rate int64) (harness.Sample, error) {
	elapsed := time.Since(s.start)
	sample := harness.Sample{Calls: int(units), Metrics: map[string]float64{
		"%-of-rate": 100 * float64(units) / (float64(rate) * elapsed.Seconds()),
		"%-of-core": 100 * float64(harness.CPUTime()-s.cpu) / float64(elapsed),
	}}
	if strings.HasPrefix(impl, "sluice") && float64(units) > float64(rate)*(elapsed+clockSlack).Seconds() {
		return sample, fmt.Errorf("%d passed in %v, which is more than %d a second", units, elapsed, rate)
	}
	return sample, nil
}

// A queue is a limiter that is closed for a while, and then passes a million a second.
type queue struct {
	name  string
	build func(closedFor time.Duration) waitFunc
}

var queues = []queue{
	{"sluice", func(closedFor time.Duration) waitFunc {
		l := sluice.Must(sluice.New(sluice.TokenBucket{Limit: million, Per: time.Second, Burst: closedFor.Microseconds()}))
		l.Charge(2 * closedFor.Microseconds())
		return l.Wait
	}},
	{timeRate.name, func(closedFor time.Duration) waitFunc {
		l := newRate(quota{Limit: million, Per: time.Second, Burst: closedFor.Microseconds()})
		l.ReserveN(time.Now(), l.Burst())
		l.ReserveN(time.Now(), l.Burst())
		return l.Wait
	}},
}

// BenchmarkWaiters reports the processor time for each of many waiters, that of its goroutine
// included. If it does not grow with the number of waiters, then the total cost is linear.
func BenchmarkWaiters(b *testing.B) {
	var rows []harness.Row
	for _, end := range []string{"served", "cancelled"} {
		for _, waiters := range []int{100, 1000, 10_000} {
			for _, q := range queues {
				rows = append(rows, harness.Row{
					Name:  fmt.Sprintf("end=%s/waiters=%d/impl=%s", end, waiters, q.name),
					Build: func() harness.Sampler { return q.crowd(waiters, end == "cancelled") },
				})
			}
		}
	}
	harness.CompareOnAllCores(b, rows...)
}

func (q queue) crowd(waiters int, cancelled bool) harness.Sampler {
	closedFor, want := 5*time.Millisecond+time.Duration(waiters)*10*time.Microsecond, waiters // time for all to join
	if cancelled {
		closedFor, want = time.Minute, 0
	}
	return func(time.Duration) (harness.Sample, error) {
		waiting, cancel := context.WithCancel(ctx)
		defer cancel()
		var (
			served          atomic.Int64
			arrived, parted sync.WaitGroup
		)
		wait, watch := q.build(closedFor), startStopwatch()
		arrived.Add(waiters)
		for range waiters {
			parted.Go(func() {
				arrived.Done()
				served.Add(int64(harness.One(wait(waiting) == nil)))
			})
		}
		if arrived.Wait(); cancelled {
			time.Sleep(time.Millisecond) // for the last arrivals to fall asleep
			cancel()
		}
		parted.Wait()
		sample := harness.Sample{Calls: waiters, Metrics: map[string]float64{
			"cpu-ns/op":          float64(harness.CPUTime()-watch.cpu) / float64(waiters),
			harness.AdmittedUnit: float64(served.Load()) / float64(waiters),
		}}
		if int(served.Load()) != want {
			return sample, fmt.Errorf("%d waiters were served, not %d", served.Load(), want)
		}
		return sample, nil
	}
}
