// Package raw reads benchmark output into workloads, each with its implementations side by side.
// It relies on the names that package harness describes.
package raw

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

// The values of the configuration key "clock".
const (
	DefaultClock  = "default"
	PortableClock = "portable"
)

// Time is the unit of the time that a call takes.
const Time = "ns/op"

// A Run is the content of a raw file.
type Run struct {
	Config    map[string]string // the header's "key: value" lines
	Workloads []*Workload       // in the file's order
}

// A Workload is one row of a benchstat table.
type Workload struct {
	Name  string // without "Benchmark", the implementation and the cores
	Clock string
	Cores int
	Impls []string // in the file's order

	samples map[series][]float64
}

type series struct{ impl, unit string }

// Read reads a raw file.
func Read(path string) (*Run, error) {
	text, err := os.ReadFile(path) //nolint:gosec // the user names the file
	if err != nil {
		return nil, err
	}
	run := &Run{Config: map[string]string{}}
	header, _, _ := strings.Cut(string(text), "\n\n")
	for line := range strings.Lines(header) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			run.Config[key] = strings.TrimSpace(value)
		}
	}
	reader := benchfmt.NewReader(bytes.NewReader(text), path)
	for reader.Scan() {
		switch record := reader.Result().(type) {
		case *benchfmt.SyntaxError:
			return nil, record
		case *benchfmt.Result:
			run.add(record)
		}
	}
	if err := reader.Err(); err != nil {
		return nil, err
	}
	if len(run.Workloads) == 0 {
		return nil, fmt.Errorf("%s holds no benchmark results", path)
	}
	return run, nil
}

func (r *Run) add(result *benchfmt.Result) {
	base, parts := result.Name.Parts()
	name, impl, cores := string(base), "", 1
	for _, part := range parts {
		if value, ok := strings.CutPrefix(string(part), "/impl="); ok {
			impl = value
		} else if part[0] == '-' {
			cores, _ = strconv.Atoi(string(part[1:])) // Parts gives only digits after a dash
		} else {
			name += string(part)
		}
	}
	clock := DefaultClock
	if result.GetConfig("clock") == PortableClock {
		clock = PortableClock
	}
	w := r.On(clock, name, cores)
	if len(w.Impls) == 0 {
		r.Workloads = append(r.Workloads, w)
	}
	if !slices.Contains(w.Impls, impl) {
		w.Impls = append(w.Impls, impl)
	}
	for _, v := range result.Values {
		if v.OrigUnit != "" { // as written, not turned into seconds
			v.Value, v.Unit = v.OrigValue, v.OrigUnit
		}
		w.samples[series{impl, v.Unit}] = append(w.samples[series{impl, v.Unit}], v.Value)
	}
}

// On returns a workload, which is empty if it was not run.
func (r *Run) On(clock, name string, cores int) *Workload {
	for _, w := range r.Workloads {
		if w.Name == name && w.Cores == cores && w.Clock == clock {
			return w
		}
	}
	return &Workload{Name: name, Clock: clock, Cores: cores, samples: map[series][]float64{}}
}

// Find is [Run.On] the default clock.
func (r *Run) Find(name string, cores int) *Workload { return r.On(DefaultClock, name, cores) }

// Under returns the workloads on one clock whose names start with the given parts.
func (r *Run) Under(clock, prefix string) []*Workload {
	return slices.DeleteFunc(slices.Clone(r.Workloads), func(w *Workload) bool {
		return w.Clock != clock || !strings.HasPrefix(w.Name+"/", prefix+"/")
	})
}

// Cores returns the numbers of cores that were run, in rising order.
func (r *Run) Cores() []int {
	var cores []int
	for _, w := range r.Workloads {
		cores = append(cores, w.Cores)
	}
	slices.Sort(cores)
	return slices.Compact(cores)
}

// Part returns the value of one key=value part of the name.
func (w *Workload) Part(key string) string {
	_, rest, _ := strings.Cut(w.Name, "/"+key+"=")
	value, _, _ := strings.Cut(rest, "/")
	return value
}

func (w *Workload) sample(impl, unit string) *benchmath.Sample {
	return benchmath.NewSample(slices.Clone(w.samples[series{impl, unit}]), &benchmath.DefaultThresholds)
}

// Samples returns how many samples there are of one implementation.
func (w *Workload) Samples(impl, unit string) int { return len(w.samples[series{impl, unit}]) }

// Summary returns the median and its 95% interval. The median is NaN if there is no sample.
func (w *Workload) Summary(impl, unit string) benchmath.Summary {
	if w.Samples(impl, unit) == 0 {
		return benchmath.Summary{Center: math.NaN()}
	}
	return benchmath.AssumeNothing.Summary(w.sample(impl, unit), 0.95)
}

// Median returns the median, or NaN if there is no sample.
func (w *Workload) Median(impl, unit string) float64 { return w.Summary(impl, unit).Center }

// Differ reports whether two implementations differ significantly, by the test that benchstat uses.
func (w *Workload) Differ(a, b, unit string) bool {
	comparison := benchmath.AssumeNothing.Compare(w.sample(a, unit), w.sample(b, unit))
	return comparison.P <= comparison.Alpha
}

// Least returns the implementation of the given groups with the lowest median, or "" if there is none.
func (w *Workload) Least(unit string, groups ...Group) string {
	best := ""
	for _, impl := range w.Impls {
		if slices.Contains(groups, GroupOf(impl)) && w.Samples(impl, unit) > 0 && (best == "" || w.Median(impl, unit) < w.Median(best, unit)) {
			best = impl
		}
	}
	return best
}

// Speedup returns how many times faster one implementation is than another, or NaN.
func (w *Workload) Speedup(impl, than string) float64 {
	return w.Median(than, Time) / w.Median(impl, Time)
}

// NoLimiter is the control that does a workload's other work, and asks no limiter.
const NoLimiter = "none"

// Added returns the time that an implementation adds to that of [NoLimiter], with its widest interval.
// It is clear only if the time is above 0 by more than the noise.
func (w *Workload) Added(impl string) (added benchmath.Summary, isClear bool) {
	with, without := w.Summary(impl, Time), w.Summary(NoLimiter, Time)
	added = benchmath.Summary{Center: with.Center - without.Center, Lo: with.Lo - without.Hi, Hi: with.Hi - without.Lo}
	return added, added.Center > 0 && w.Differ(impl, NoLimiter, Time)
}

// A Group says whether an implementation is ours, a baseline, a peer, or a control with no limiter.
type Group int

// The groups.
const (
	Ours Group = iota
	Baseline
	Control
	Peer
)

// GroupOf returns an implementation's group, which its name gives.
func GroupOf(impl string) Group {
	switch family, _, _ := strings.Cut(impl, "-"); family {
	case "sluice":
		return Ours
	case "mutex":
		return Baseline
	case "none":
		return Control
	}
	return Peer
}

// Impls returns the implementations that any of the workloads has, in the file's order.
func Impls(workloads []*Workload) []string {
	var impls []string
	for _, w := range workloads {
		for _, impl := range w.Impls {
			if !slices.Contains(impls, impl) {
				impls = append(impls, impl)
			}
		}
	}
	return impls
}
