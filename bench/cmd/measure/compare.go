package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
	"github.com/sluice/sluice/cmd/bench/internal/targets"
)

const (
	// othersPerTable keeps benchstat's tables within a wide terminal.
	othersPerTable = 2

	// hiddenUnits are in the raw file but not in the tables. The first two are checked elsewhere, and
	// the rest would make the times hard to find.
	hiddenUnits = "admitted/op OR allocs/op OR p99-ns OR p99.9-ns OR max-ns"
)

// compare prints benchstat's tables for each family, then the targets.
func (r *runner) compare(ctx context.Context, jobs []job) error {
	run, err := raw.Read(*outPath)
	if err != nil {
		return err
	}
	benchstat := filepath.Join(r.binaries, "benchstat.exe")
	if err := show(ctx, "go", "build", "-o", benchstat, "golang.org/x/perf/cmd/benchstat"); err != nil {
		return err
	}
	for _, j := range jobs {
		for _, names := range tables(run.Under(j.clock, j.family)) {
			fmt.Printf("\n=== %s, %s clock ===\n", j.family, j.clock)
			filter := fmt.Sprintf("clock:%s .fullname:/%s/ -.unit:(%s)", j.clock, names, hiddenUnits)
			if err := show(ctx, benchstat, "-col=/impl", "-table=", "-ignore=.config", "-filter="+filter, *outPath); err != nil {
				return err
			}
		}
	}
	if checks := targets.Of(run); len(checks) > 0 {
		fmt.Printf("\n=== Targets, set for the cycle counter; this run read %s ===\n", run.Config["default-clock"])
		if err := targets.Print(os.Stdout, checks); err != nil {
			return err
		}
	}
	if skipped := run.Config["Skipped"]; skipped != "" {
		fmt.Printf("\nSkipped: %s\n", skipped)
	}
	path, err := filepath.Abs(*outPath)
	fmt.Printf("\nRaw output: %s\n", path)
	return err
}

// tables splits a family into tables of its first implementation and a few others. It returns a
// regexp for the names in each table. A workload with only one implementation goes into the first.
func tables(workloads []*raw.Workload) []string {
	impls := raw.Impls(workloads)
	if len(impls) == 0 {
		return nil
	}
	groups := slices.Collect(slices.Chunk(impls[1:], othersPerTable))
	if len(groups) == 0 {
		groups = [][]string{nil}
	}
	var patterns []string
	for i, others := range groups {
		var names []string
		for _, w := range workloads {
			if i == 0 && len(w.Impls) == 1 || slices.ContainsFunc(others, func(other string) bool { return slices.Contains(w.Impls, other) }) {
				names = append(names, w.Name)
			}
		}
		patterns = append(patterns, `^`+anyOf(names)+`\/impl=`+anyOf(slices.Concat(impls[:1], others))+`(-\d+)?$`)
	}
	return patterns
}

func anyOf(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = strings.ReplaceAll(regexp.QuoteMeta(text), "/", `\/`)
	}
	return "(" + strings.Join(quoted, "|") + ")"
}
