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
	// Under a fast refill every key would be idle at once, and a table that drops idle keys would
	// be timed nearly empty.
	deep = quota{Limit: 1, Per: time.Second, Burst: 100_000_000}
	// One call keeps a key for an hour.
	hourly = quota{Limit: 1, Per: time.Hour, Burst: 100}
)

// A filled table holds its keys for as long as any benchmark runs.
type filled struct {
	table
	keys        int
	bytesPerKey float64
}

// A scale weighs tables one after another. Beside millions of pointers a collection takes a
// second, so one table's last reading is the next one's first. Nothing else may grow between them.
type scale struct{ heap float64 }

func newScale() *scale { return &scale{harness.LiveHeap()} }

// fill gives each key a string of its own, so a table that keeps its keys is charged for them.
func (s *scale) fill(build func() table, shape keyShape, keys int, cost int64) filled {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	t, one := build(), make([]string, 1)
	for i := range keys {
		if one[0] = shape.key(i); t.charge != nil {
			t.charge(one[0], cost)
		} else {
			t.ask(one)
		}
	}
	before := s.heap
	s.heap = harness.LiveHeap()
	return filled{t, keys, (s.heap - before) / float64(keys)}
}

func (k keyed) fill(s *scale, shape keyShape, keys int) filled {
	return s.fill(func() table { return k.build(deep) }, shape, keys, int64(day/deep.Per))
}

func (t table) checkHeld(keys int) error {
	if t.held != nil && t.held() != keys {
		return fmt.Errorf("claims %d keys, but holds %d", keys, t.held())
	}
	return nil
}

// weighed adds the table's size to each sample, and checks that it still holds every key.
func (f filled) weighed(sampler harness.Sampler) harness.Sampler {
	return func(length time.Duration) (harness.Sample, error) {
		sample, err := sampler(length)
		sample.Metrics["B/key"] = f.bytesPerKey
		return sample, errors.Join(err, f.checkHeld(f.keys))
	}
}

// wellWarmed is for tables the size of the processor's last cache, which take a tenth of a second to
// win it back from the row before.
func wellWarmed(sampler harness.Sampler) harness.Sampler {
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
			var s *scale
			built := make([]func() filled, len(tables))
			for i, k := range tables {
				built[i] = sync.OnceValue(func() filled { return k.fill(s, shape, keys) })
			}
			var rows []harness.Row
			for _, dist := range []distribution{uniform, zipf} {
				drawn := sync.OnceValue(func() []string {
					defer func() { s = newScale() }()
					return dist.draw(shape, keys)
				})
				for i, k := range tables {
					rows = append(rows, harness.Row{
						Name: fmt.Sprintf("keys=%d/key=%s/dist=%s/impl=%s", keys, shape.name, dist.name, k.name),
						Build: func() harness.Sampler {
							requests, t := drawn(), built[i]()
							sampler := harness.Throughput(harness.Admit, cycle(requests, t.ask))
							if keys == million && dist.name == uniform.name {
								sampler = wellWarmed(sampler)
							}
							return t.weighed(sampler)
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

// BenchmarkCollect times a full collection with one table live, so its rows cannot take turns.
func BenchmarkCollect(b *testing.B) {
	for _, keys := range []int{100_000, million, 10 * million} {
		roomy := keyed{"sluice", func(q quota) table { return keyedTable(tokenBucket(q), sluice.WithMaxKeys(2*keys)) }}
		for _, k := range []keyed{roomy, rateMap} {
			harness.CompareOnAllCores(b, harness.Row{
				Name:  fmt.Sprintf("keys=%d/impl=%s", keys, k.name),
				Build: func() harness.Sampler { return k.fill(newScale(), shortKeys, keys).weighed(collect) },
			})
		}
	}
}

func collect(time.Duration) (harness.Sample, error) {
	start := time.Now()
	runtime.GC()
	return harness.Sample{Calls: 1, Metrics: map[string]float64{"ns/op": float64(time.Since(start))}}, nil
}

// BenchmarkMemory weighs a key under each rule, at 100 an hour, and times a call among 100,000 of them.
func BenchmarkMemory(b *testing.B) {
	const keys = 100_000
	for _, a := range algorithms {
		rule := a.rule(quota{Limit: 100, Per: time.Hour, Burst: 100, Slots: a.slots})
		harness.CompareOnOneCore(b, harness.Row{Name: "rule=" + a.name + "/impl=sluice", Build: func() harness.Sampler {
			t := newScale().fill(func() table { return keyedTable(rule, sluice.WithMaxKeys(2*keys)) }, shortKeys, keys, 100)
			return t.weighed(harness.Throughput(harness.Refuse, cycle(uniform.draw(shortKeys, keys), t.ask)))
		}})
	}
}
