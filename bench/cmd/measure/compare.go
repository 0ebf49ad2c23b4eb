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

// mainComparisons are the workloads that get benchstat's tables when no rows are asked for.
var mainComparisons = []string{"Allow/rule=token-bucket", "Keyed"}

// compare prints benchstat's tables, the targets that are not met, and last the summary.
func (r *runner) compare(ctx context.Context, jobs []job) error {
	run, err := raw.Read(*outPath)
	if err != nil {
		return err
	}
	benchstat := filepath.Join(r.binaries, "benchstat.exe")
	if err := show(ctx, "go", "build", "-o", benchstat, "golang.org/x/perf/cmd/benchstat"); err != nil {
		return err
	}
	for _, t := range benchstatTables(run, jobs) {
		fmt.Printf("\n=== %s, %s clock ===\n", t.prefix, t.clock)
		filter := fmt.Sprintf("clock:%s .fullname:/%s/ %s", t.clock, t.names, t.units)
		if err := show(ctx, benchstat, "-col=/impl", "-table=", "-ignore=.config", "-filter="+filter, *outPath); err != nil {
			return err
		}
	}
	checks := targets.Of(run)
	unmet := slices.DeleteFunc(slices.Clone(checks), targets.Check.Met)
	if len(unmet) > 0 {
		fmt.Print("\n=== Targets not met ===\n")
		if err := targets.Print(os.Stdout, unmet); err != nil {
			return err
		}
	}
	if err := targets.PrintSummary(os.Stdout, run); err != nil {
		return err
	}
	fmt.Println()
	if len(checks) > 0 {
		fmt.Printf("Targets met: %d of %d. `make -C bench targets` lists them all.\n", len(checks)-len(unmet), len(checks))
	}
	if skipped := run.Config["Skipped"]; skipped != "" {
		fmt.Printf("Skipped: %s\n", skipped)
	}
	path, err := filepath.Abs(*outPath)
	fmt.Printf("Raw output: %s\n", path)
	return err
}

// A benchstatTable is one run of benchstat. Names is a regexp, and units a filter in benchstat's syntax.
type benchstatTable struct{ prefix, clock, names, units string }

// benchstatTables covers every row that BENCH asked for. With no BENCH, it covers the times of the main comparisons.
func benchstatTables(run *raw.Run, jobs []job) []benchstatTable {
	var all []benchstatTable
	add := func(clock, prefix, units string, pick func([]*raw.Workload) []string) {
		workloads := run.Under(clock, prefix)
		for _, names := range tables(workloads, pick(workloads)) {
			all = append(all, benchstatTable{prefix, clock, names, units})
		}
	}
	if *pattern == "" {
		for _, prefix := range mainComparisons {
			add(raw.DefaultClock, prefix, ".unit:"+raw.Time, mainImpls)
		}
		return all
	}
	for _, j := range jobs {
		add(j.clock, j.family, "-.unit:("+hiddenUnits+")", raw.Impls)
	}
	return all
}

// mainImpls returns Sluice, the baselines, and each peer that is the fastest on some workload.
func mainImpls(workloads []*raw.Workload) []string {
	return slices.DeleteFunc(raw.Impls(workloads), func(impl string) bool {
		fastest := slices.ContainsFunc(workloads, func(w *raw.Workload) bool { return w.Least(raw.Time, raw.Peer) == impl })
		return impl != "sluice" && raw.GroupOf(impl) != raw.Baseline && !fastest
	})
}

// tables splits workloads into tables of the first implementation and a few others. It returns a
// regexp for the names in each table. A workload with only one implementation goes into the first.
func tables(workloads []*raw.Workload, impls []string) []string {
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
