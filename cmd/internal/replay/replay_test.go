package replay

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/cmd/internal/traffic"
	"github.com/sluice/sluice/internal/spec"
)

const (
	start = int64(1769094245) * 1e9
	day   = 24 * time.Hour
)

// randomTraffic makes clients that send bursts of requests. Every time is a multiple of step, and a burst starts
// within the first steps multiples.
func randomTraffic(seed uint64, clients int, step time.Duration, steps int64) *arrivals.Table {
	random := rand.New(rand.NewPCG(seed, 0))
	tables := make([]*arrivals.Table, clients)
	for c := range tables {
		var times []int64
		for range 1 + random.IntN(6) {
			at := random.Int64N(steps)
			for range 1 + random.IntN(12) {
				at += random.Int64N(4)
				times = append(times, start+at*int64(step))
			}
		}
		slices.Sort(times)
		tables[c] = arrivals.OneClient(strconv.Itoa(c), times)
	}
	return arrivals.Join(tables...)
}

// referenceResult computes a Result the slow way: a new limiter for each client, on its true times.
func referenceResult(table *arrivals.Table, rule sluice.Rule) Result {
	want := Result{Rule: rule, RefusedOf: make([]uint32, table.Clients()), Timeline: newTimeline(Bins{})}
	_, per := Rate(rule)
	members, blocked := ratedMembers(rule)
	var delays []time.Duration
	for c := range table.Clients() {
		now := table.Times(c)[0]
		limiter := sluice.Must(sluice.New(rule, sluice.WithClock(func() time.Time { return time.Unix(0, now) })))
		var passed []int64
		within := func(span time.Duration, end int64) int {
			return len(slices.DeleteFunc(slices.Clone(passed), func(at int64) bool { return at <= end-int64(span) }))
		}
		for _, now = range table.Times(c) {
			if d := limiter.Take(1); d.Allowed {
				passed, delays = append(passed, now+int64(d.Delay)), append(delays, d.Delay)
				want.Peak = max(want.Peak, within(per, now+int64(d.Delay)))
				want.Delayed += int(min(d.Delay, 1))
				continue
			}
			want.RefusedOf[c]++
			if !blocked && !slices.ContainsFunc(members, func(m spec.Spec) bool { return int64(within(m.Per, now)) >= m.Limit }) {
				want.WrongRefusals++
			}
		}
		want.ClientsAffected += int(min(want.RefusedOf[c], 1))
	}
	want.Admitted, want.Refused = len(delays), table.Requests()-len(delays)
	if slices.Sort(delays); len(delays) > 0 {
		rank := func(percent int) time.Duration { return delays[(percent*len(delays)+99)/100-1] }
		want.DelayP50, want.DelayP99, want.DelayMax = rank(50), rank(99), rank(100)
	}
	return want
}

func TestReusingALimiterChangesNoFigure(t *testing.T) {
	for _, c := range []struct {
		step  time.Duration
		steps int64
	}{{time.Second, 60}, {time.Second, 20000}, {time.Millisecond, 200}, {day, 400}, {30 * day, 200}} {
		per := 10 * c.step
		rules := slices.Concat(EveryAlgorithm(5, per), EveryAlgorithm(7, 13*c.step), []sluice.Rule{
			sluice.Unlimited{}, sluice.Blocked{},
			sluice.LeakyBucket{Limit: 1, Per: c.step * 2, Capacity: 9},
			sluice.SlidingWindow{Limit: 4, Per: per, Slots: 3},
			sluice.All{sluice.LeakyBucket{Limit: 2, Per: 3 * c.step}, sluice.FixedWindow{Limit: 4, Per: per}},
			sluice.All{sluice.FixedWindow{Limit: 3, Per: per + 1}, sluice.WeightedWindow{Limit: 4, Per: per}},
		})
		table := randomTraffic(1, 80, c.step, c.steps)
		var decisions atomic.Int64
		results, err := Run(table, rules, Options{Progress: func(n int) { decisions.Add(int64(n)) }})
		require.NoError(t, err)
		assert.EqualValues(t, len(rules)*table.Requests(), decisions.Load())
		for i, rule := range rules {
			want, got := referenceResult(table, rule), results[i]
			for exact, binned := range map[*time.Duration]*time.Duration{&want.DelayP50: &got.DelayP50, &want.DelayP99: &got.DelayP99, &want.DelayMax: &got.DelayMax} {
				require.InDelta(t, *exact, *binned, float64(*exact)/1000)
				*binned = *exact
			}
			require.Equal(t, want, got, "%v on a grid of %v", rule, c.step)
		}
	}
}

func TestRoundedDelaysDoNotCountAsOvershoot(t *testing.T) {
	table := arrivals.OneClient("a", slices.Repeat([]int64{start}, 20000))
	for _, rule := range []sluice.LeakyBucket{{Limit: 7, Per: 13 * time.Second}, {Limit: 997, Per: 301 * day}, {Limit: 1009, Per: 365 * day}} {
		rule.Capacity = 20 * rule.Limit
		results, err := Run(table, []sluice.Rule{rule}, Options{})
		require.NoError(t, err)
		assert.EqualValues(t, rule.Limit, results[0].Peak, rule)
	}
}

func TestAHugeLogRuleIsAllocatedOnce(t *testing.T) {
	table := randomTraffic(1, 2000, time.Second, 60)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	results, err := Run(table, []sluice.Rule{sluice.SlidingLog{Limit: 1_000_000, Per: time.Minute}}, Options{})
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Equal(t, table.Requests(), results[0].Admitted)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2*BytesPerKey(results[0].Rule)))
}

func TestRunRejectsBadInput(t *testing.T) {
	_, err := Run(arrivals.OneClient("a", []int64{0, start}), EveryAlgorithm(1, time.Second), Options{})
	require.ErrorContains(t, err, "from 1970-01-01 to 2026-01-22")
	_, err = Run(arrivals.OneClient("a", []int64{0}), EveryAlgorithm(0, time.Second), Options{})
	require.ErrorIs(t, err, sluice.ErrInvalidRule)
}

func TestTimelineCountsADelayedRequestWhenItGetsThrough(t *testing.T) {
	table := arrivals.OneClient("a", []int64{start, start, start, start + 3e9})
	bins := BinsFor(table)
	require.Equal(t, Bins{start, time.Second, 4}, bins)
	results, err := Run(table, []sluice.Rule{sluice.LeakyBucket{Limit: 1, Per: time.Second, Capacity: 2}}, Options{Bins: bins})
	require.NoError(t, err)
	assert.Equal(t, []int{3, 0, 0, 1}, bins.Offered(table))
	assert.Equal(t, Timeline{bins, []int{1, 1, 0, 1}, []int{1, 0, 0, 0}}, results[0].Timeline)
}

func TestSuggestionsAreTheLowestSufficientLimits(t *testing.T) {
	table := randomTraffic(2, 100, time.Second, 100)
	for share, wanted := range map[float64]int{0.07: 7, 0.5: 50, 0.905: 91, 1: 100} {
		suggestions, err := Suggest(table, 10*time.Second, share)
		require.NoError(t, err)
		for _, s := range suggestions {
			limit, per := Rate(s.Rule)
			assert.True(t, s.Found)
			assert.Equal(t, 100-referenceResult(table, s.Rule).ClientsAffected, s.Untouched, s.Rule)
			assert.GreaterOrEqual(t, s.Untouched, wanted, s.Rule)
			for lower := int64(1); lower < limit; lower++ {
				assert.Less(t, 100-referenceResult(table, ruleOf(spec.KindOf(s.Rule), lower, per)).ClientsAffected, wanted, s.Rule)
			}
		}
	}
}

func TestSuggestReportsWhenNoValidLimitIsEnough(t *testing.T) {
	s := search(arrivals.OneClient("a", make([]int64, 50)), 1, func(limit int64) sluice.Rule {
		if limit > 20 {
			return nil
		}
		return sluice.SlidingLog{Limit: limit, Per: time.Second}
	})
	assert.Equal(t, Suggestion{Rule: sluice.SlidingLog{Limit: 20, Per: time.Second}}, s)
}

func TestSimulationsShowEachRulesGuarantee(t *testing.T) {
	const per = time.Second
	for _, limit := range []int64{100, 300, 701} {
		simulate := func(p traffic.Pattern, rule sluice.Rule) (Result, Flow) {
			s := sluice.Must(Simulate(p, traffic.Load{Limit: limit, Per: per, Seed: 1}, []sluice.Rule{rule}, 1e6))
			return s.Results[0], s.Flows[0]
		}
		token, leaky := sluice.TokenBucket{Limit: limit, Per: per}, sluice.LeakyBucket{Limit: limit, Per: per}
		fixed, weighted := sluice.FixedWindow{Limit: limit, Per: per}, sluice.WeightedWindow{Limit: limit, Per: per}
		window, log := sluice.SlidingWindow{Limit: limit, Per: per}, sluice.SlidingLog{Limit: limit, Per: per}

		for _, p := range traffic.Patterns() {
			for _, rule := range []sluice.Rule{leaky, window, log} {
				result, _ := simulate(p, rule)
				assert.LessOrEqual(t, result.Overshoot(), 1.0, "%v on %s", rule, p.Name)
			}
			result, _ := simulate(p, log)
			assert.Zero(t, result.WrongRefusals, p.Name)
		}
		result, _ := simulate(traffic.Boundary, fixed)
		assert.InDelta(t, 2, result.Overshoot(), 0)
		result, _ = simulate(traffic.Steady, log)
		assert.Zero(t, result.Refused)
		result, _ = simulate(traffic.Overload, window)
		assert.Positive(t, result.WrongRefusals)

		long := sluice.Must(Simulate(traffic.Overload, traffic.Load{Limit: limit, Per: per, Periods: 62, Seed: 1}, []sluice.Rule{window}, 1e6))
		assert.InDelta(t, 60.0/61, long.Flows[0].Sustained, 0.005)

		coarse := sluice.SlidingWindow{Limit: limit, Per: per, Slots: 10}
		for rule, want := range map[sluice.Rule]float64{token: 1, leaky: 1, fixed: 1, coarse: 10.0 / 11, log: 1, weighted: 1} {
			_, flow := simulate(traffic.Overload, rule)
			assert.InDelta(t, want, flow.Sustained, 0.02, rule)
		}
		_, flow := simulate(traffic.Overload, leaky)
		assert.InDelta(t, 0, flow.GapVariation, 1e-6)
		_, flow = simulate(traffic.Overload, fixed)
		assert.Greater(t, flow.GapVariation, 3.0)
	}
}

func TestPercentilesAreWithinATenthOfAPercent(t *testing.T) {
	var h histogram
	for i := range 100_000 {
		h.add(time.Duration(i+1) * time.Microsecond)
	}
	assert.Zero(t, h.percentile(50, 200_000))
	assert.GreaterOrEqual(t, h.percentile(99, 200_000), 98*time.Millisecond)
	assert.InEpsilon(t, 98*time.Millisecond, h.percentile(99, 200_000), 0.001)
	assert.Equal(t, 100*time.Millisecond, h.percentile(100, 200_000))
}

func TestTooCoarse(t *testing.T) {
	assert.True(t, TooCoarse(time.Second, sluice.FixedWindow{Limit: 100, Per: time.Second}))
	assert.True(t, TooCoarse(time.Second, sluice.TokenBucket{Limit: 100, Per: time.Minute, Burst: 2}))
	assert.False(t, TooCoarse(time.Second, sluice.TokenBucket{Limit: 100, Per: time.Minute}))
	assert.False(t, TooCoarse(time.Hour, sluice.Unlimited{}))
}

func BenchmarkRun(b *testing.B) {
	table := randomTraffic(1, 10_000, time.Second, 3600)
	for _, rule := range EveryAlgorithm(10, time.Minute) {
		b.Run(rule.String(), func(b *testing.B) {
			for b.Loop() {
				results, err := Run(table, []sluice.Rule{rule}, Options{})
				require.NoError(b, err)
				require.Positive(b, results[0].Refused)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*table.Requests()), "ns/request")
		})
	}
}
