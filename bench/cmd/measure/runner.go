package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
)

// A runner builds and runs test binaries.
type runner struct {
	binaries string // the directory that holds them
	started  time.Time
	skipped  []string // each family that skipped rows, with its reason
}

func (r *runner) progress(format string, args ...any) {
	log.Printf("[%3.0f s] %s", time.Since(r.started).Seconds(), fmt.Sprintf(format, args...))
}

// binary is where go test -c puts a job's package. On Windows, exec adds the .exe.
func (r *runner) binary(j job) string {
	return filepath.Join(r.binaries, j.clock, path.Base(path.Join("bench", j.dir))+".test")
}

// build compiles all of one clock's packages at once, which keeps every core busy on a cold cache.
func (r *runner) build(ctx context.Context, clock string, jobs []job) error {
	var packages []string
	for _, j := range jobs {
		if j.clock == clock && !slices.Contains(packages, "./"+j.dir) {
			packages = append(packages, "./"+j.dir)
		}
	}
	if len(packages) == 0 {
		return nil
	}
	r.progress("building for the %s clock", clock)
	args := []string{"test", "-c", "-vet=off", "-o", filepath.Join(r.binaries, clock) + string(filepath.Separator)}
	if clock == raw.PortableClock {
		args = append(args, "-tags=sluice_noasm")
	}
	return show(ctx, "go", append(args, packages...)...)
}

// show runs a program, and passes its output on to ours.
func show(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...) //nolint:gosec // our own arguments
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s %s: %w", filepath.Base(program), args[0], err)
	}
	return nil
}

func (j job) coreList() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(j.cores), "[]"), " ", ",")
}

var (
	resultLine = regexp.MustCompile(`(?m)^Benchmark\S+\s+\d+\s.*\n`)
	skipReason = regexp.MustCompile(`(?m)^\s+\S+\.go:\d+: (.*)\n--- SKIP`)
)

// run returns a job's result lines. If some rows fail, it returns the others with the error.
func (r *runner) run(ctx context.Context, j job) ([]string, error) {
	length := max(time.Duration(float64(j.length)**scale), time.Microsecond)
	test := exec.CommandContext(ctx, r.binary(j), "-test.run=^$", "-test.v", "-test.bench="+j.pattern, //nolint:gosec // we built it
		"-test.benchtime="+length.String(), fmt.Sprint("-test.count=", *count), "-test.cpu="+j.coreList())
	test.Dir = j.dir
	output, err := test.CombinedOutput()
	for _, match := range skipReason.FindAllSubmatch(output, -1) {
		r.skipped = append(r.skipped, j.family+": "+string(match[1]))
		r.progress("skipped: %s", match[1])
	}
	if err != nil {
		err = fmt.Errorf("%s, %s clock: %w\n%s", j.family, j.clock, err, routineLine.ReplaceAll(output, nil))
	}
	return resultLine.FindAllString(string(output), -1), err
}

// routineLine matches the lines that say nothing about a failure.
var routineLine = regexp.MustCompile(`(?m)^(Benchmark|--- SKIP|goos:|goarch:|pkg:|cpu:).*\n`)
