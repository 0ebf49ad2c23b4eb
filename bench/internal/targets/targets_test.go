package targets

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
)

// samples returns six lines whose median is ns, and which lie within 3 ns of it.
func samples(name string, ns float64) string {
	var lines strings.Builder
	for _, off := range []float64{-3, -2, -1, 1, 2, 3} {
		fmt.Fprintf(&lines, "Benchmark%s\t1000\t%g ns/op\n", name, ns+off)
	}
	return lines.String()
}

// printed returns the targets and the summary of a raw file, with each run of spaces made one.
func printed(t *testing.T, lines ...string) (checks, summary string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "raw.txt")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "")), 0o600))
	run, err := raw.Read(path)
	require.NoError(t, err)
	var checksOut, summaryOut strings.Builder
	require.NoError(t, Print(&checksOut, Of(run)))
	require.NoError(t, PrintSummary(&summaryOut, run))
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	return squeeze(checksOut.String()), squeeze(summaryOut.String())
}

func TestNoRatioOfAddedTimesWithinTheNoise(t *testing.T) {
	const handler = "HTTP/via=handler/client=ipv4/path=admit/impl="
	for name, test := range map[string]struct {
		ours, peer     float64 // the handler alone takes 100
		check, summary string
	}{
		"both are clear":               {150, 300, "4.00× the speed ≥ 2× the speed met", "| 50 200 4.0×"},
		"both are clear, and we miss":  {200, 250, "1.50× the speed ≥ 2× the speed MISSED", "| 100 150 1.5×"},
		"ours is below 0":              {99, 110, "within noise ≥ 2× the speed unclear", "| noise 10 within noise"},
		"ours is far below 0":          {80, 300, "within noise ≥ 2× the speed unclear", "| noise 200 within noise"},
		"ours is just above 0":         {101, 110, "within noise ≥ 2× the speed unclear", "| noise 10 within noise"},
		"the peer's is just above 0":   {150, 101, "within noise ≥ 2× the speed unclear", "| 50 noise within noise"},
		"the worst case meets a bound": {101, 300, "within noise ≥ 2× the speed met", "| noise 200 within noise"},
	} {
		t.Run(name, func(t *testing.T) {
			checks, summary := printed(t, samples(handler+"sluice", test.ours), samples(handler+"httprate", test.peer), samples(handler+"none", 100))
			assert.Contains(t, checks, "Added to an HTTP handler 1 httprate "+test.check)
			assert.Contains(t, summary, "Added to an HTTP handler "+test.summary)
		})
	}
}

func TestEachClockAndNumberOfCoresHasItsOwnVerdict(t *testing.T) {
	const hot = "Allow/rule=token-bucket/path=hot/impl="
	checks, summary := printed(t,
		samples(hot+"sluice", 6), samples(hot+"mutex-tuned", 15), samples(hot+"juju", 66), samples(hot+"uber", 60),
		samples(hot+"sluice-2", 5), samples(hot+"mutex-tuned-2", 25), samples(hot+"juju-2", 50), samples(hot+"uber-2", 55),
		"clock: portable\n", samples(hot+"sluice", 10), samples(hot+"uber", 60))

	assert.Equal(t, "Work Cores Against Measured Target Verdict "+
		"Allow, hot: token-bucket 1 uber 10.00× the speed ≥ 8× the speed met "+
		"Allow, hot: token-bucket 1 mutex-tuned 2.50× the speed ≥ 1.5× the speed met "+
		"Allow, hot: token-bucket 2 juju 10.00× the speed ≥ 12× the speed MISSED "+
		"Allow, hot: token-bucket 2 mutex-tuned 5.00× the speed ≥ 4× the speed met "+
		"Allow, hot, portable: token-bucket 1 uber 6.00× the speed ≥ 8× the speed MISSED", checks)
	assert.Contains(t, summary, "Allow, hot: token-bucket | 6 60 10.0× 15 2.5× | 5 50 10.0× 25 5.0× | uber, juju")
	assert.Contains(t, summary, "The hot figures apply only to")
	assert.NotContains(t, summary, "Keyed", "it was not measured")
}

func TestAWindowOnRedisIsSetAgainstThePeersBucket(t *testing.T) {
	const rest = "/callers=64/keys=1000/path=admit/impl="
	checks, _ := printed(t, samples("Redis/rule=token-bucket"+rest+"redis-rate-2", 2400), samples("Redis/rule=sliding-window"+rest+"sluice-2", 800))
	assert.Contains(t, checks, "Redis, 64 callers: sliding-window 2 redis-rate 3.00× the speed ≥ 2× the speed met")
}
