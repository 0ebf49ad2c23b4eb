package bench

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

const million = 1_000_000

var (
	// The refill is slow. Under a fast one, every key would be idle at once, and a table that drops
	// idle keys would be timed nearly empty.
	slowRefill = quota{Limit: 1, Per: time.Second, Burst: 100_000_000}
	// One call keeps a key for an hour.
	hourly = quota{Limit: 1, Per: time.Hour, Burst: 100}
)

// A filled table holds its keys for as long as any benchmark runs.
type filled struct {
	table
	keys        int
	bytesPerKey float64
}

// A heapGauge measures the sizes of tables one after another. With millions of pointers live, a garbage
// collection takes a second, so the reading after one table serves as the reading before the next.
// Nothing else may grow between them.
type heapGauge struct{ heap float64 }

func newHeapGauge() *heapGauge { return &heapGauge{harness.LiveHeap()} }

// fill gives each key a string of its own, so that the size of a table that stores its keys includes them.
func (gauge *heapGauge) fill(build func() table, shape keyShape, keys int, cost int64) filled {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	t, one := build(), make([]string, 1)
	for i := range keys {
		if one[0] = shape.key(i); t.charge != nil {
			t.charge(one[0], cost)
		} else {
			t.ask(one)
		}
	}
	before := gauge.heap
	gauge.heap = harness.LiveHeap()
	return filled{t, keys, (gauge.heap - before) / float64(keys)}
}

func (k keyed) fill(gauge *heapGauge, shape keyShape, keys int) filled {
	return gauge.fill(func() table { return k.build(slowRefill) }, shape, keys, int64(day/slowRefill.Per))
}

func (t table) checkHeld(keys int) error {
	if t.held != nil && t.held() != keys {
		return fmt.Errorf("claims %d keys, but holds %d", keys, t.held())
	}
	return nil
}

// withSize adds the table's size to each sample, and checks that it still holds every key.
func (f filled) withSize(sampler harness.Sampler) harness.Sampler {
	return func(length time.Duration) (harness.Sample, error) {
		sample, err := sampler(length)
		sample.Metrics["B/key"] = f.bytesPerKey
		return sample, errors.Join(err, f.checkHeld(f.keys))
	}
}

// withLongWarmUp is for tables as large as the CPU's last-level cache, which take a tenth of a second
// to refill it after the previous row.
func withLongWarmUp(sampler harness.Sampler) harness.Sampler {
	return func(length time.Duration) (harness.Sample, error) {
		if sample, err := sampler(6 * length); err != nil {
			return sample, err
		}
		return sampler(length)
	}
}

// BenchmarkKeyed times known keys: Allow on a Keyed, Take on a Registry.
func BenchmarkKeyed(b *testing.B) {
	for _, keys := range []int{1000, million} {
		for _, shape := range []keyShape{shortKeys, longKeys} {
			var gauge *heapGauge
			built := make([]func() filled, len(tables))
			for i, k := range tables {
				built[i] = sync.OnceValue(func() filled { return k.fill(gauge, shape, keys) })
			}
			var rows []harness.Row
			for _, dist := range []distribution{uniform, zipf} {
				drawn := sync.OnceValue(func() []string {
					defer func() { gauge = newHeapGauge() }()
					return dist.draw(shape, keys)
				})
				for i, k := range tables {
					rows = append(rows, harness.Row{
						Name: fmt.Sprintf("keys=%d/key=%s/dist=%s/impl=%s", keys, shape.name, dist.name, k.name),
						Build: func() harness.Sampler {
							requests, t := drawn(), built[i]()
							sampler := harness.Throughput(harness.Admit, cycle(requests, t.ask))
							if keys == million && dist.name == uniform.name {
								sampler = withLongWarmUp(sampler)
							}
							return t.withSize(sampler)
						},
					})
				}
			}
			harness.Compare(b, rows...)
		}
	}
}

// fromEmpty returns rows that put distinct keys, each once, into a new table for every sample.
func fromEmpty(shape keyShape, keys int, among []keyed, sampler func(build func() harness.Loop) harness.Sampler) []harness.Row {
	distinct := sync.OnceValue(func() []string { return requests(keys, shape.key) })
	var rows []harness.Row
	for _, k := range among {
		rows = append(rows, harness.Row{
			Name: fmt.Sprintf("keys=%d/key=%s/impl=%s", keys, shape.name, k.name),
			Build: func() harness.Sampler {
				return func(length time.Duration) (harness.Sample, error) {
					t := k.build(hourly)
					sample, err := sampler(func() harness.Loop { return cycle(distinct(), t.ask) })(length)
					return sample, errors.Join(err, t.checkHeld(sample.Calls))
				}
			},
		})
	}
	return rows
}

// BenchmarkNewKeys times keys that have never been seen, with the table's growth.
func BenchmarkNewKeys(b *testing.B) {
	const keys = 50_000
	for _, shape := range []keyShape{shortKeys, longKeys} {
		harness.Compare(b, fromEmpty(shape, keys, tables, func(build func() harness.Loop) harness.Sampler {
			return harness.Fixed(keys, harness.Admit, build)
		})...)
	}
}

// BenchmarkGrowth times every call while a table grows from empty to a million keys.
func BenchmarkGrowth(b *testing.B) {
	among := []keyed{sluiceKeyed, sluiceRegistry, rateMap, httprateCounter}
	harness.Compare(b, fromEmpty(shortKeys, million, among, func(build func() harness.Loop) harness.Sampler {
		return harness.Latency(million, 0, harness.Admit, func() {}, build)
	})...)
}

// BenchmarkCollect times a full collection with one table live, so its rows cannot be interleaved.
func BenchmarkCollect(b *testing.B) {
	for _, keys := range []int{100_000, million, 10 * million} {
		roomy := keyed{"sluice", func(q quota) table { return keyedTable(tokenBucket(q), sluice.WithMaxKeys(2*keys)) }}
		for _, k := range []keyed{roomy, rateMap} {
			harness.CompareOnAllCores(b, harness.Row{
				Name:  fmt.Sprintf("keys=%d/impl=%s", keys, k.name),
				Build: func() harness.Sampler { return k.fill(newHeapGauge(), shortKeys, keys).withSize(collect) },
			})
		}
	}
}

func collect(time.Duration) (harness.Sample, error) {
	start := time.Now()
	runtime.GC()
	return harness.Sample{Calls: 1, Metrics: map[string]float64{"ns/op": float64(time.Since(start))}}, nil
}

// BenchmarkMemory measures the size of a key under each rule, at 100 an hour, and times a call among 100,000 of them.
func BenchmarkMemory(b *testing.B) {
	const keys = 100_000
	for _, a := range algorithms {
		rule := a.rule(quota{Limit: 100, Per: time.Hour, Burst: 100, Slots: a.slots})
		harness.CompareOnOneCore(b, harness.Row{Name: "rule=" + a.name + "/impl=sluice", Build: func() harness.Sampler {
			t := newHeapGauge().fill(func() table { return keyedTable(rule, sluice.WithMaxKeys(2*keys)) }, shortKeys, keys, 100)
			return t.withSize(harness.Throughput(harness.Refuse, cycle(uniform.draw(shortKeys, keys), t.ask)))
		}})
	}
}
