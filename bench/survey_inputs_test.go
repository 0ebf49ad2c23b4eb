package bench

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

// BenchmarkSurveyRates times rates that divide no unit of time evenly, and costs above 1.
func BenchmarkSurveyRates(b *testing.B) {
	inputs := []struct {
		name string
		path harness.Path
		cost int64
		quota
	}{
		{"prime-a-second", harness.Admit, 1, quota{Limit: 999_999_937, Per: time.Second, Burst: 999_999_937}},
		{"prime-in-1300ms", harness.Admit, 1, quota{Limit: 999_999_937, Per: 1300 * time.Millisecond, Burst: 999_999_937}},
		{"billion-a-day", harness.Admit, 1, quota{Limit: 1e9, Per: day, Burst: 1e9}},
		{"cost-7", harness.Admit, 7, ample},
		{"seven-a-year", harness.Refuse, 1, quota{Limit: 7, Per: 366 * day, Burst: 7}},
		{"cost-60-of-100", harness.Refuse, 60, scarce},
	}
	var rows []harness.Row
	sevenSlots := algorithm{name: "sliding-window-7-slots", rule: slidingWindow, slots: 7}
	for _, a := range append([]algorithm{sevenSlots}, algorithms...) {
		for _, in := range inputs {
			in.Slots = a.slots
			if sluice.Validate(a.rule(in.quota)) != nil {
				continue // past the bounds of a log, or of so many slots
			}
			if a.name == "leaky-bucket" && in.Per == day && in.path == harness.Admit {
				continue // Allow passes only an empty queue, and this one drains slower than a loop calls
			}
			rows = append(rows, callRow(fmt.Sprintf("rule=%s/rate=%s/impl=sluice", a.name, in.name), in.path, func() call {
				l := sluice.Must(sluice.New(a.rule(in.quota)))
				if in.path == harness.Refuse {
					l.Take(in.Limit)
				}
				return func(int) bool { return l.AllowN(in.cost) }
			}))
		}
	}
	harness.Compare(b, rows...)
}

func keyTypeRow[K comparable](name string, key func(i int) K) harness.Row {
	return harness.Row{Name: "key=" + name + "/impl=sluice", Build: func() harness.Sampler {
		l, keys := sluice.Must(sluice.NewKeyed[K](tokenBucket(slowRefill))), make([]K, surveyKeys)
		for i := range keys {
			keys[i] = key(i)
			l.Charge(keys[i], int64(day/slowRefill.Per))
		}
		return harness.Throughput(harness.Admit, cycle(keys, func(keys []K) (admitted int) {
			for _, key := range keys {
				admitted += harness.One(l.Allow(key))
			}
			return admitted
		}))
	}}
}

// BenchmarkSurveyKeys times Keyed.Allow on other types and lengths of key.
func BenchmarkSurveyKeys(b *testing.B) {
	type route struct {
		user uint64
		path string
	}
	sixteen := func(i int) [16]byte { v := address(i).As16(); v[0] = 0x20; return v }
	rows := []harness.Row{
		keyTypeRow("ipv4", shortKeys.key),
		keyTypeRow("int", func(i int) int { return i }),
		keyTypeRow("uint32", scatter),
		keyTypeRow("array", sixteen),
		keyTypeRow("addr-v4", address),
		keyTypeRow("addr-v6", func(i int) netip.Addr { return netip.AddrFrom16(sixteen(i)) }),
		keyTypeRow("prefix", func(i int) netip.Prefix { return netip.PrefixFrom(address(i), 32) }),
		keyTypeRow("struct", func(i int) route { return route{uint64(i), "/v1/orders"} }),
	}
	for _, length := range []int{8, 36, 256, 4096} {
		shape := paddedKeys(length)
		rows = append(rows, keyTypeRow(shape.name, shape.key))
	}
	harness.Compare(b, rows...)
}

// BenchmarkSurveySparse times quiet traffic, in which every call begins a new slot or window. No real
// clock moves so fast, so it uses one that advances at each reading; gap=none shows what that costs.
func BenchmarkSurveySparse(b *testing.B) {
	const per = time.Second
	thousandSlots := algorithm{name: "sliding-window-1000-slots", rule: slidingWindow, slots: 1000}
	var rows []harness.Row
	for _, a := range append([]algorithm{thousandSlots}, algorithms...) {
		q := a.withSlots(quota{Limit: 2 * million, Per: per, Burst: 2 * million})
		for _, gap := range []struct {
			name string
			step time.Duration
		}{{"none", time.Microsecond}, {"slot", per / time.Duration(q.Slots)}, {"half-window", per / 2}, {"two-windows", 2 * per}} {
			rule := a.rule(q)
			if a.ample == ampleForLog {
				rule = a.rule(quota{Limit: 2000, Per: min(per, 1000*gap.step)})
			}
			rows = append(rows, harness.Row{
				Name: fmt.Sprintf("rule=%s/gap=%s/impl=sluice", a.name, gap.name),
				Build: func() harness.Sampler {
					return harness.Fixed(20_000, harness.Admit, func() harness.Loop {
						now := time.Unix(1_800_000_000, 0)
						return allowLoop(sluice.Must(sluice.New(rule, sluice.WithClock(func() time.Time {
							now = now.Add(gap.step)
							return now
						}))))
					})
				},
			})
		}
	}
	harness.CompareOnOneCore(b, rows...)
}

// BenchmarkSurveyBuild times building a limiter and its first call.
func BenchmarkSurveyBuild(b *testing.B) {
	q := quota{Limit: 100, Per: time.Minute, Burst: 100}
	row := func(name string, build func() bool) harness.Row {
		return callRow(name, harness.Admit, func() call { return func(int) bool { return build() } })
	}
	var rows []harness.Row
	for _, a := range algorithms {
		q.Slots = a.slots
		rule := a.rule(q)
		rows = append(rows,
			row("store=limiter/rule="+a.name+"/impl=sluice", func() bool { return sluice.Must(sluice.New(rule)).Allow() }),
			row("store=keyed/rule="+a.name+"/impl=sluice", func() bool { return sluice.Must(sluice.NewKeyed[string](rule)).Allow("key") }),
			row("store=registry/rule="+a.name+"/impl=sluice", func() bool { return harness.Must(newRegistry(rule).Take(ctx, "key", 1)).Allowed }),
		)
	}
	harness.CompareOnOneCore(b, append(rows,
		row("store=limiter/rule=token-bucket/impl="+timeRate.name, func() bool { return newRate(q).Allow() }),
	)...)
}
