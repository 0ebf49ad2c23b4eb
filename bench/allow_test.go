package bench

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/sliding"
)

var (
	// A sample uses a small part of this, so a limiter that can turn hot has the room to.
	ample = quota{Limit: 1e9, Per: time.Second, Burst: 1e9}
	// The rate still outruns any loop, but the Burst is too small for a limiter to turn hot.
	smallBurst = quota{Limit: 1e9, Per: time.Second, Burst: 1000}
	// A log keeps every call, so its ample quota has a short period.
	ampleForLog = quota{Limit: 200_000, Per: time.Millisecond}
	// Shorter slots need more bits for the slot number, which leaves fewer for the count. A longer period makes up for that.
	ampleForSlots = quota{Limit: 2e9, Per: time.Minute}
	scarce        = quota{Limit: 100, Per: 24 * time.Hour, Burst: 100}
)

func tokenBucket(q quota) sluice.Rule {
	return sluice.TokenBucket{Limit: q.Limit, Per: q.Per, Burst: q.Burst}
}

func leakyBucket(q quota) sluice.Rule {
	return sluice.LeakyBucket{Limit: q.Limit, Per: q.Per, Capacity: q.Burst}
}

func slidingWindow(q quota) sluice.Rule {
	return sluice.SlidingWindow{Limit: q.Limit, Per: q.Per, Slots: q.Slots}
}

func fixedWindow(q quota) sluice.Rule    { return sluice.FixedWindow{Limit: q.Limit, Per: q.Per} }
func slidingLog(q quota) sluice.Rule     { return sluice.SlidingLog{Limit: q.Limit, Per: q.Per} }
func weightedWindow(q quota) sluice.Rule { return sluice.WeightedWindow{Limit: q.Limit, Per: q.Per} }

func allOfThree(q quota) sluice.Rule {
	return sluice.All{tokenBucket(q), fixedWindow(q), slidingWindow(q)}
}

// An algorithm is a rule, with what it is measured against.
type algorithm struct {
	name            string
	rule            func(quota) sluice.Rule
	ample           quota
	slots           int    // 0 for the default
	admitsOn        string // the path that Allow takes under the ample quota
	tuned, textbook func(quota) harness.Loop
	peers           []limiter
}

// The two paths on which Allow admits.
const (
	hot   = "hot"
	exact = "exact"
)

var (
	// No peer is a plain fixed window or applies several limits at once, so these also stand in for those.
	bucketPeers = []limiter{timeRate, jujuBucket, uberPacer}
	windowPeers = []limiter{russellLuo}

	bucket = algorithm{"token-bucket", tokenBucket, ample, 0, hot, tunedTokenBucket, textbookTokenBucket, bucketPeers}

	algorithms = []algorithm{
		bucket,
		{"leaky-bucket", leakyBucket, ample, 0, exact, tunedLeakyBucket, textbookLeakyBucket, bucketPeers},
		{"fixed-window", fixedWindow, ample, 0, hot, tunedFixedWindow, textbookFixedWindow, bucketPeers},
		{"sliding-window", slidingWindow, ampleForSlots, 0, hot, tunedSlidingWindow, textbookSlidingWindow, windowPeers},
		{"sliding-window-250-slots", slidingWindow, ampleForSlots, 250, hot, tunedSlidingWindow, textbookSlidingWindow, windowPeers},
		{"weighted-window", weightedWindow, ample, 0, hot, tunedWeightedWindow, textbookWeightedWindow, windowPeers},
		{"sliding-log", slidingLog, ampleForLog, 0, exact, tunedSlidingLog, textbookSlidingLog, nil},
		{"all-of-three", allOfThree, ample, 0, hot, tunedAllOfThree, textbookAllOfThree, bucketPeers},
	}

	sluiceBucket = limiter{"sluice", sluiceAllow(tokenBucket)}
)

// withSlots fills in the slots, so that the baselines have as many as Sluice.
func (a algorithm) withSlots(q quota) quota {
	q.Slots = cmp.Or(a.slots, sliding.DefaultSlots(q.Limit, q.Per))
	return q
}

// quota returns the quota under which calls take the path, once onPath has used up a scarce one.
func (a algorithm) quota(path harness.Path) quota {
	if path == harness.Refuse {
		return a.withSlots(scarce)
	}
	return a.withSlots(a.ample)
}

func (a algorithm) limiters() []limiter {
	return slices.Concat([]limiter{
		{"sluice", sluiceAllow(a.rule)},
		{"sluice-take", sluiceTake(a.rule)},
		{"mutex-tuned", a.tuned},
		{"mutex-textbook", a.textbook},
	}, a.peers)
}

// onPath samples a limiter. On the path Half the harness picks the rate, and only the quota's Burst counts.
func (l limiter) onPath(path harness.Path, q quota) harness.Sampler {
	if path == harness.Half {
		return harness.HalfAdmitted(func(interval time.Duration) harness.Loop {
			return l.build(quota{Limit: 1, Per: interval, Burst: q.Burst})
		})
	}
	loop := l.build(q)
	if path == harness.Refuse {
		loop(0, int(q.Limit))
	}
	return harness.Throughput(path, loop)
}

func limiterRows(workload string, q quota, path harness.Path, limiters ...limiter) []harness.Row {
	var rows []harness.Row
	for _, l := range limiters {
		if path != harness.Admit && l.name == uberPacer.name {
			continue
		}
		rows = append(rows, harness.Row{
			Name:  workload + "impl=" + l.name,
			Build: func() harness.Sampler { return l.onPath(path, q) },
		})
	}
	return rows
}

// underPressure samples Allow on the exact path of a rule that could turn hot: only a fifth of its capacity is free.
func (a algorithm) underPressure(length time.Duration) (harness.Sample, error) {
	q := quota{Limit: 1e9, Per: day, Burst: 1e9, Slots: a.slots}
	l := sluice.Must(sluice.New(a.rule(q)))
	l.Charge(q.Limit / 5 * 4)
	return harness.Throughput(harness.Admit, allowLoop(l))(length)
}

// BenchmarkAllow times one limiter that every core calls in a tight loop.
func BenchmarkAllow(b *testing.B) {
	var rows []harness.Row
	for _, a := range algorithms {
		add := func(label string, q quota, path harness.Path, limiters ...limiter) {
			rows = append(rows, limiterRows(fmt.Sprintf("rule=%s/path=%s/", a.name, label), q, path, limiters...)...)
		}
		add(a.admitsOn, a.quota(harness.Admit), harness.Admit, a.limiters()...)
		if a.admitsOn == hot {
			rows = append(rows, harness.Row{
				Name:  fmt.Sprintf("rule=%s/path=%s/impl=sluice-exact", a.name, hot),
				Build: func() harness.Sampler { return a.underPressure },
			})
		}
		// Only a bucket can have both a small capacity and a rate as high as a loop's.
		if a.name == bucket.name {
			add(hot, ample, harness.Admit, limiter{"sluice-take-stripes", sluiceTake(a.rule, sluice.WithStripes())})
			add(exact, smallBurst, harness.Admit, a.limiters()...)
			add("half", smallBurst, harness.Half, a.limiters()...)
		}
		add("refuse", a.quota(harness.Refuse), harness.Refuse, a.limiters()...)
	}
	harness.Compare(b, rows...)
}

// BenchmarkClock times Allow on the exact path beside its lower bound, a bare read of the clock.
func BenchmarkClock(b *testing.B) {
	c, start := clock.New(nil), time.Now()
	control := func(name string, loop harness.Loop) harness.Row {
		return harness.Row{Name: "impl=" + name, Build: func() harness.Sampler { return harness.Throughput(harness.Neither, loop) }}
	}
	harness.CompareOnOneCore(b, append(limiterRows("", smallBurst, harness.Admit, sluiceBucket),
		control("none-clock", func(_, n int) (sum int) {
			for range n {
				now, ok := clock.Scale(clock.Counter()) // inline, as in Allow
				if !ok {
					now = c.Now()
				}
				sum += int(now)
			}
			return sum
		}),
		control("none-time-since", func(_, n int) (sum int) {
			for range n {
				sum += int(time.Since(start))
			}
			return sum
		}),
		control("none-time-now", func(_, n int) (sum int) {
			for range n {
				sum += time.Now().Nanosecond()
			}
			return sum
		}),
	)...)
}
