package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryFamilyHasASuiteAndEverySuiteAFamily(t *testing.T) {
	var written, planned []string
	for _, s := range suites {
		planned = append(planned, s.dir+" "+s.family)
	}
	for _, dir := range []string{".", "http", "redis"} {
		files, err := filepath.Glob(filepath.Join("..", "..", dir, "*_test.go"))
		require.NoError(t, err)
		for _, file := range files {
			source, err := os.ReadFile(file)
			require.NoError(t, err)
			for _, match := range regexp.MustCompile(`(?m)^func Benchmark(\w+)`).FindAllSubmatch(source, -1) {
				written = append(written, dir+" "+string(match[1]))
			}
		}
	}
	slices.Sort(planned)
	assert.ElementsMatch(t, written, slices.Compact(planned))
}

func TestMoreCoresTakeNoLonger(t *testing.T) {
	budget := func(cores int) (timed time.Duration, fixed int) {
		jobs, err := selectJobs("", coreCounts(cores))
		require.NoError(t, err)
		for _, j := range jobs {
			assert.Contains(t, j.cores, min(cores, 2), "the summary needs two cores")
			if j.everyCore && j.length > 0 {
				assert.Contains(t, j.cores, cores)
			}
			if timed += j.length * time.Duration(len(j.cores)); j.length == 0 {
				fixed += len(j.cores)
			}
		}
		return timed, fixed
	}
	timedOnTwo, fixedOnTwo := budget(2)
	for _, cores := range []int{1, 3, 12, 192} {
		timed, fixed := budget(cores)
		assert.LessOrEqual(t, timed, timedOnTwo)
		assert.LessOrEqual(t, fixed, fixedOnTwo)
	}
	assert.Equal(t, []int{1, 2, 4, 8, 12}, coreCounts(12))
}

func TestAPatternPicksFamiliesAndThenRows(t *testing.T) {
	jobs, err := selectJobs("^Pace$/=1$|=1000$/uber", []int{1, 2})
	require.NoError(t, err)
	require.Len(t, jobs, 1)
	assert.Equal(t, "^BenchmarkPace$/(=1$|=1000$)/(uber)", jobs[0].pattern)

	_, err = selectJobs("nothing", []int{1})
	require.ErrorContains(t, err, "The families are Allow, ")
	_, err = selectJobs("(", []int{1})
	require.ErrorContains(t, err, "BENCH")
}
