package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
	"github.com/sluice/sluice/internal/clock"
)

var (
	// No machine can use up a billion calls a second on one limiter.
	ample = quota{Limit: 1e9, Per: time.Second, Burst: 1e9}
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

// An algorithm is a rule, with what it is measured against.
type algorithm struct {
	name            string
	rule            func(quota) sluice.Rule
	ample           quota
	slots           int
	tuned, textbook func(quota) harness.Loop
	peers           []limiter
}

var (
	bucketPeers = []limiter{timeRate, jujuBucket, uberPacer}
	windowPeers = []limiter{russellLuo}

	algorithms = []algorithm{
		{"token-bucket", tokenBucket, ample, 0, tunedTokenBucket, textbookTokenBucket, bucketPeers},
		{"leaky-bucket", leakyBucket, ample, 0, tunedLeakyBucket, textbookLeakyBucket, bucketPeers},
		{"fixed-window", fixedWindow, ample, 0, tunedFixedWindow, textbookFixedWindow, bucketPeers},
		{"sliding-window", slidingWindow, ample, 10, tunedSlidingWindow, textbookSlidingWindow, windowPeers},
		{"sliding-window-250-slots", slidingWindow, ampleForSlots, 250, tunedSlidingWindow, textbookSlidingWindow, windowPeers},
		{"weighted-window", weightedWindow, ample, 0, tunedWeightedWindow, textbookWeightedWindow, windowPeers},
		{"sliding-log", slidingLog, ampleForLog, 0, tunedSlidingLog, textbookSlidingLog, nil},
	}

	paths = []harness.Path{harness.Admit, harness.Refuse}
)

// quota returns the quota under which calls take the path, once [onPath] has used up a scarce one.
func (a algorithm) quota(path harness.Path) quota {
	q := a.ample
	if path == harness.Refuse {
		q = scarce
	}
	q.Slots = a.slots
	return q
}

func onPath(path harness.Path, loop harness.Loop) harness.Sampler {
	if path == harness.Refuse {
		loop(0, int(scarce.Limit))
	}
	return harness.Throughput(path, loop)
}

func limiterRows(workload string, q quota, path harness.Path, limiters ...limiter) []harness.Row {
	var rows []harness.Row
	for _, l := range limiters {
		if path == harness.Refuse && l.name == uberPacer.name {
			continue
		}
		rows = append(rows, harness.Row{
			Name:  workload + "impl=" + l.name,
			Build: func() harness.Sampler { return onPath(path, l.build(q)) },
		})
	}
	return rows
}

// BenchmarkAllow times one limiter that every core calls in a tight loop.
func BenchmarkAllow(b *testing.B) {
	var rows []harness.Row
	for _, a := range algorithms {
		limiters := slices.Concat([]limiter{
			{"sluice", sluiceAllow(a.rule)},
			{"sluice-take", func(q quota) harness.Loop { return takeLoop(sluice.Must(sluice.New(a.rule(q)))) }},
			{"mutex-tuned", a.tuned},
			{"mutex-textbook", a.textbook},
		}, a.peers)
		for _, path := range paths {
			rows = append(rows, limiterRows(fmt.Sprintf("rule=%s/path=%s/", a.name, path), a.quota(path), path, limiters...)...)
		}
	}
	harness.Compare(b, rows...)
}

var (
	sluiceBucket  = limiter{"sluice", sluiceAllow(tokenBucket)}
	stripedBucket = limiter{"sluice-stripes", sluiceAllow(tokenBucket, sluice.WithStripes())}
	tunedBucket   = limiter{"mutex-tuned", tunedTokenBucket}
)

// BenchmarkStripes times one hot token bucket, with and without stripes.
func BenchmarkStripes(b *testing.B) {
	limiters := []limiter{sluiceBucket, stripedBucket, tunedBucket}
	harness.Compare(b, slices.Concat(
		limiterRows("path=admit/", ample, harness.Admit, limiters...),
		limiterRows("path=refuse/", scarce, harness.Refuse, limiters...),
	)...)
}

// BenchmarkClock times Allow beside its lower bound, a bare read of the clock.
func BenchmarkClock(b *testing.B) {
	c, start := clock.New(nil), time.Now()
	control := func(name string, loop harness.Loop) harness.Row {
		return harness.Row{Name: "impl=" + name, Build: func() harness.Sampler { return harness.Throughput(harness.Neither, loop) }}
	}
	harness.CompareOnOneCore(b, append(limiterRows("", ample, harness.Admit, sluiceBucket),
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
