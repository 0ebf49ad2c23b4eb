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

const ms = time.Millisecond

// suites is the time budget. The quick rows are those of the summary and of its targets.
var suites = []suite{
	{"Allow", ".", raw.DefaultClock, 20 * ms, true, "(bucket|window|log|three)$"},
	{"Allow", ".", raw.PortableClock, 20 * ms, true, "(token-bucket|window|three)$/hot|exact"},
	{"Keyed", ".", raw.DefaultClock, 20 * ms, true, "./ipv4/uniform"},
	{"NewKeys", ".", raw.DefaultClock, 0, true, "./ipv4"},
	{"Service", ".", raw.DefaultClock, 50 * ms, true, "=one$"},
	{"HTTP", "http", raw.DefaultClock, 20 * ms, true, "handler/=ipv4$/admit"},
	{"Redis", "redis", raw.DefaultClock, 100 * ms, false, "./././admit"},
	{"Keyed", ".", raw.PortableClock, 10 * ms, true, ""},
	{"Clock", ".", raw.DefaultClock, 20 * ms, false, ""},
	{"Latency", ".", raw.DefaultClock, 0, false, ""},
	{"Wait", ".", raw.DefaultClock, 20 * ms, true, ""},
	{"Pace", ".", raw.DefaultClock, 300 * ms, false, ""},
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
	{"SurveyBuild", ".", raw.DefaultClock, 5 * ms, false, "limiter/token-bucket"},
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
	most := cores[len(cores)-1]
	if pattern == "" {
		most = min(most, 2) // the summary is for one core and two
	}
	var jobs []job
	for _, s := range suites {
		picked := []string{rows}
		switch {
		case pattern == "":
			picked = strings.Fields(s.quick)
		case rows == "" && s.clock == raw.PortableClock && s.family == "Keyed":
			// Filling the big tables again would take a minute, and their cache misses hide the cost of the clock.
			picked = []string{"=1000$"}
		}
		if !picks.MatchString("Benchmark"+s.family) && !picks.MatchString(s.family) || len(picked) == 0 {
			continue
		}
		j := job{s, benchFlag(s.family, picked), cores}
		switch {
		case !s.everyCore:
			j.cores = []int{most}
		case len(cores) <= 2:
		case s.length == 0: // fixed work cannot be shortened
			j.cores = []int{1, most}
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
		"as in Allow/token-bucket/hot. The families are %s", pattern, strings.Join(families, ", "))
}

// coreCounts returns 1, 2, 4 and so on, and then all the cores there are.
func coreCounts(all int) []int {
	var counts []int
	for n := 1; n < all; n *= 2 {
		counts = append(counts, n)
	}
	return append(counts, all)
}
