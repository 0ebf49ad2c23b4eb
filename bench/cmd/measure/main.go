// Command measure runs the benchmarks within a time budget, writes their raw output, and prints
// benchstat's tables and a summary. Run it from the bench directory, as `make bench` does.
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/cpuid/v2"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
	"github.com/sluice/sluice/internal/clock"
)

var (
	pattern = flag.String("bench", "", "the rows to run, as for go test -bench; by default, the quick ones")
	count   = flag.Int("count", 6, "the number of samples for each row; benchstat needs 6 for an interval")
	scale   = flag.Float64("scale", 1, "multiplies the length of every sample")
	outPath = flag.String("out", filepath.Join("out", time.Now().Format("20060102-150405")+".txt"), "the raw file to write")
	command = flag.String("command", "make bench", "the command to record in the raw file")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := measure(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func measure(ctx context.Context) error {
	if *count < 1 || !(*scale > 0) {
		return errors.New("COUNT and SCALE must be positive")
	}
	jobs, err := selectJobs(*pattern, coreCounts(runtime.GOMAXPROCS(0)))
	if err != nil {
		return err
	}
	binaries, err := os.MkdirTemp("", "sluice-bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(binaries) }()

	r := runner{binaries: binaries, started: time.Now()}
	for _, clock := range []string{raw.DefaultClock, raw.PortableClock} {
		if err := r.build(ctx, clock, jobs); err != nil {
			return err
		}
	}
	var (
		results  bytes.Buffer
		failures []error
	)
	for i, j := range jobs {
		r.progress("%d/%d  %s, %s clock", i+1, len(jobs), j.family, j.clock)
		lines, err := r.run(ctx, j)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		failures = append(failures, err)
		if len(lines) > 0 {
			fmt.Fprintf(&results, "\nclock: %s\n%s", j.clock, strings.Join(lines, ""))
		}
	}
	if results.Len() == 0 {
		return cmp.Or(errors.Join(failures...), noMatch(*pattern))
	}
	if err := os.MkdirAll(filepath.Dir(*outPath), 0o750); err != nil {
		return err
	}
	if err := os.WriteFile(*outPath, append([]byte(header(r.skipped)), results.Bytes()...), 0o600); err != nil {
		return err
	}
	return errors.Join(append(failures, r.compare(ctx, jobs))...)
}

// header says where and how the run was made. Benchstat compares only runs that agree in every
// lower-case key, and ignores the other keys.
func header(skipped []string) string {
	source := "the monotonic clock"
	if clock.New(nil).UsesCounter() {
		source = "the cycle counter"
	}
	lines := []string{
		"goos: " + runtime.GOOS,
		"goarch: " + runtime.GOARCH,
		"cpu: " + cmp.Or(cpuid.CPU.BrandName, "unknown"),
		fmt.Sprint("cores: ", runtime.GOMAXPROCS(0)),
		"go: " + runtime.Version(),
		"default-clock: " + source,
		"Date: " + time.Now().UTC().Format(time.DateOnly),
		"Command: " + strings.TrimSpace(*command),
		"Skipped: " + strings.Join(skipped, "; "),
	}
	return strings.Join(lines, "\n") + "\n"
}
