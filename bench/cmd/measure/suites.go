package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
)

// A suite is one family of benchmarks, and how long to give it.
type suite struct {
	family string
	dir    string
	clock  string

	// length is how long one sample lasts on two cores. It is 0 where a sample is a fixed amount of work.
	length time.Duration

	// everyCore says that the family runs on each number of cores. With more core counts, each
	// sample is shorter, so that the total time stays the same.
	everyCore bool

	// quick picks the rows that run by default: patterns for the rest of the name, separated by spaces.
	quick string
}

const (
	ms      = time.Millisecond
	allRows = "."
)

// suites is the time budget. The quick rows take about two minutes, and all of them about seven.
var suites = []suite{
	{"Allow", ".", raw.DefaultClock, 20 * ms, true, allRows},
	{"Stripes", ".", raw.DefaultClock, 20 * ms, true, allRows},
	{"Clock", ".", raw.DefaultClock, 20 * ms, false, allRows},
	{"Keyed", ".", raw.DefaultClock, 20 * ms, true, "=1000$ ./ipv4"},
	{"NewKeys", ".", raw.DefaultClock, 0, true, allRows},
	{"Service", ".", raw.DefaultClock, 20 * ms, true, allRows},
	{"Latency", ".", raw.DefaultClock, 0, false, allRows},
	{"Wait", ".", raw.DefaultClock, 20 * ms, true, allRows},
	{"Pace", ".", raw.DefaultClock, 300 * ms, false, "=1$/=10000$"},
	{"HTTP", "http", raw.DefaultClock, 20 * ms, true, allRows},
	{"Redis", "redis", raw.DefaultClock, 100 * ms, false, allRows},
	{"Allow", ".", raw.PortableClock, 10 * ms, true, "token-bucket|sliding-window$"},
	{"Keyed", ".", raw.PortableClock, 10 * ms, true, "=1000$"},
	{"GRPC", "http", raw.DefaultClock, 20 * ms, true, ""},
	{"Metrics", "http", raw.DefaultClock, 20 * ms, true, ""},
	{"Copy", ".", raw.DefaultClock, 200 * ms, false, ""},
	{"Waiters", ".", raw.DefaultClock, 0, false, ""},
	{"Memory", ".", raw.DefaultClock, 10 * ms, false, ""},
	{"Growth", ".", raw.DefaultClock, 0, true, ""},
	{"Collect", ".", raw.DefaultClock, 0, false, ""},
	{"SurveyVerbs", ".", raw.DefaultClock, 5 * ms, true, ""},
	{"SurveyRates", ".", raw.DefaultClock, 5 * ms, true, ""},
	{"SurveyKeys", ".", raw.DefaultClock, 5 * ms, true, ""},
	{"SurveySparse", ".", raw.DefaultClock, 0, false, ""},
	{"SurveyBuild", ".", raw.DefaultClock, 5 * ms, false, ""},
}

// A job is a suite, narrowed to the rows and the cores that are to run.
type job struct {
	suite
	pattern string
	cores   []int
}

// selectJobs returns the jobs for a -bench pattern, or with no pattern, the quick rows.
func selectJobs(pattern string, cores []int) ([]job, error) {
	families, rows, _ := strings.Cut(pattern, "/")
	for part := range strings.SplitSeq(pattern, "/") {
		if _, err := regexp.Compile(part); err != nil {
			return nil, fmt.Errorf("BENCH: %w", err)
		}
	}
	picks := regexp.MustCompile(families)
	var jobs []job
	for _, s := range suites {
		picked := []string{rows}
		// The portable clock skips the big tables. Filling them again would take a minute, and their
		// cache misses hide the cost of the clock.
		if pattern == "" || rows == "" && s.clock == raw.PortableClock && s.family == "Keyed" {
			picked = strings.Fields(s.quick)
		}
		if !picks.MatchString("Benchmark"+s.family) && !picks.MatchString(s.family) || len(picked) == 0 {
			continue
		}
		j := job{s, benchFlag(s.family, picked), cores}
		switch {
		case !s.everyCore:
			j.cores = cores[len(cores)-1:]
		case len(cores) <= 2:
		case s.length == 0: // fixed work cannot be shortened
			j.cores = []int{cores[0], cores[len(cores)-1]}
		default:
			j.length = s.length * 2 / time.Duration(len(cores))
		}
		jobs = append(jobs, j)
	}
	if len(jobs) == 0 {
		return nil, noMatch(pattern)
	}
	return jobs, nil
}

// benchFlag puts each part in parentheses. Otherwise go test would split the whole pattern at a | inside a part.
func benchFlag(family string, patterns []string) string {
	whole := make([]string, len(patterns))
	for i, pattern := range patterns {
		whole[i] = "^Benchmark" + family + "$/(" + strings.ReplaceAll(pattern, "/", ")/(") + ")"
	}
	return strings.Join(whole, "|")
}

func noMatch(pattern string) error {
	var families []string
	for _, s := range suites {
		if !slices.Contains(families, s.family) {
			families = append(families, s.family)
		}
	}
	return fmt.Errorf("BENCH=%s ran no row. It has one regexp for each part of a name, "+
		"as in Allow/token-bucket/admit. The families are %s", pattern, strings.Join(families, ", "))
}

// coreCounts returns 1, 2, 4 and so on, and then all the cores there are.
func coreCounts(all int) []int {
	var counts []int
	for n := 1; n < all; n *= 2 {
		counts = append(counts, n)
	}
	return append(counts, all)
}
