// Package harness samples benchmarks side by side, and checks that each times the path it claims.
//
// # Names
//
// After its family, every part of a name is key=value, and the last is impl=NAME, so that
// `benchstat -col /impl` puts the implementations of one workload in one row:
//
//	BenchmarkAllow/rule=token-bucket/path=hot/impl=sluice
//
// Ours is impl=sluice, or impl=sluice-VARIANT, and comes first. A baseline written here is
// impl=mutex-VARIANT. A control with no limiter is impl=none, or impl=none-VARIANT. Any other
// name is a peer. No name ends in a dash and digits, which benchstat would read as the cores.
//
// # The share admitted
//
// Every row that asks a limiter reports the share of calls admitted, in the unit admitted/op, and
// fails if that is not the [Path] it claims. [Throughput] does both; a benchmark that runs its
// own b.N loop calls [ReportAdmitted].
//
// # Sampling
//
// Package testing takes all of one row's samples back to back, so a second of noise affects only one
// implementation. It also collects garbage several times a sample, which with a million keys takes
// longer than the sample. [Compare] interleaves the rows' samples instead, and prints them in the
// same format. It obeys -bench, -benchtime, -count and -cpu.
package harness

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A Row is one implementation on one workload.
type Row struct {
	Name string // the rest of the benchmark's name, ending in impl=NAME

	// Build is called once, and only if -bench picks the row.
	Build func() Sampler
}

// A Sampler takes one sample, of about the given length, on GOMAXPROCS cores.
type Sampler func(length time.Duration) (Sample, error)

// A Sample is one line of benchmark output.
type Sample struct {
	Calls   int
	Metrics map[string]float64 // by unit
}

// Compare takes one sample of each row, and repeats that -count times, on each number of cores in -cpu.
func Compare(b *testing.B, rows ...Row) {
	b.Helper()
	compare(b, cores(), rows)
}

// CompareOnAllCores is [Compare] on the greatest number of cores alone.
func CompareOnAllCores(b *testing.B, rows ...Row) {
	b.Helper()
	compare(b, []int{slices.Max(cores())}, rows)
}

// CompareOnOneCore is [Compare] on one core alone.
func CompareOnOneCore(b *testing.B, rows ...Row) {
	b.Helper()
	compare(b, []int{1}, rows)
}

func compare(b *testing.B, coreCounts []int, rows []Row) {
	b.Helper()
	rows = picked(b, rows)
	if len(rows) == 0 {
		return
	}
	samplers := make([]Sampler, len(rows))
	for i, row := range rows {
		samplers[i] = row.Build()
	}
	runtime.GC() // otherwise the first rows would be timed while the garbage of the set-up is collected

	// A count such as -benchtime=1x is not a duration, and gives the shortest sample.
	length, _ := time.ParseDuration(testFlag("benchtime"))
	count, _ := strconv.Atoi(testFlag("count"))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for range count {
		for _, procs := range coreCounts {
			runtime.GOMAXPROCS(procs)
			for i, sampler := range samplers {
				sample, err := sampler(length)
				if err != nil {
					b.Errorf("%s on %d cores: %v", rows[i].Name, procs, err)
					continue
				}
				fmt.Println(line(rows[i].Name, procs, sample))
			}
		}
	}
}

// picked returns the rows that -bench picks, under their full names.
func picked(b *testing.B, rows []Row) []Row {
	b.Helper()
	var chosen []Row
	for _, row := range rows {
		b.Run(row.Name, func(b *testing.B) {
			chosen = append(chosen, Row{Name: b.Name(), Build: row.Build})
			b.SkipNow()
		})
	}
	return chosen
}

func line(name string, procs int, sample Sample) string {
	if procs > 1 {
		name += "-" + strconv.Itoa(procs)
	}
	fields := []string{name, strconv.Itoa(sample.Calls)}
	units := slices.Sorted(maps.Keys(sample.Metrics))
	if i := slices.Index(units, "ns/op"); i > 0 { // first, where people and benchstat's tables expect it
		units = slices.Concat(units[i:i+1], units[:i], units[i+1:])
	}
	for _, unit := range units {
		fields = append(fields, fmt.Sprintf("%.6g %s", sample.Metrics[unit], unit))
	}
	return strings.Join(fields, "\t")
}

// startingProcs is read before package testing has changed it.
var startingProcs = runtime.GOMAXPROCS(0)

func cores() []int {
	var counts []int
	for field := range strings.SplitSeq(testFlag("cpu"), ",") {
		if n, err := strconv.Atoi(strings.TrimSpace(field)); err == nil {
			counts = append(counts, n)
		}
	}
	if counts == nil {
		return []int{startingProcs}
	}
	return counts
}

func testFlag(name string) string {
	return flag.Lookup("test." + name).Value.String()
}

// Must returns v, and panics on an error: a benchmark's own set-up is never meant to fail.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
