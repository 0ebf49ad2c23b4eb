package targets

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
	"github.com/sluice/sluice/cmd/internal/chart"
)

const (
	absent      = "–"
	withinNoise = "within noise"
)

// WhenHot says when the hot figures apply. It goes wherever they are quoted.
const WhenHot = `The hot figures apply only to a Limiter that gets over a million Allow calls a second, under a TokenBucket, a fixed,
sliding or weighted window, or an All of those, with a capacity of about 16,000 or more and a quarter of it free.
A Take, a Peek or a refusal ends that. Any other Limiter takes the exact path.`

// PrintSummary writes one screen: for each main kind of work that the run measured, the times of Sluice, the
// best peer and the tuned mutex, and the ratios. It writes nothing if the run measured none.
func PrintSummary(out io.Writer, run *raw.Run) error {
	var rows [][]string
	for _, w := range works() {
		if row, measured := w.summary(run); measured && !w.minor {
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	columns := []string{"| Sluice", "peer", "ratio", "mutex", "ratio"}
	header := [][]string{
		{"", "| 1 core", "", "", "", "", "| 2 cores", "", "", "", "", "|"},
		slices.Concat([]string{"Work"}, columns, columns, []string{"| Peer"}),
	}
	var text strings.Builder
	text.WriteString("\n=== Nanoseconds a call: Sluice, the best peer and the tuned mutex. Above 1×, Sluice is faster ===\n")
	_ = printTable(&text, append(header, rows...)) // a Builder cannot fail
	fmt.Fprintf(&text, "\n%s\nPortable rows read the monotonic clock, and the others read %s.\n", WhenHot, run.Config["default-clock"])
	_, err := io.WriteString(out, text.String())
	return err
}

func (w work) summary(run *raw.Run) (row []string, measured bool) {
	row = []string{w.name}
	var peers []string
	for _, cores := range coreCounts {
		m := w.measure(run, cores)
		row = append(row, "| "+m.ours.text(), m.peer.text(), m.peer.ratioText(), m.mutex.text(), m.mutex.ratioText())
		measured = measured || !math.IsNaN(m.ours.ns)
		if !math.IsNaN(m.peer.ns) {
			peers = append(peers, m.peer.impl)
		}
	}
	return append(row, "| "+strings.Join(slices.Compact(peers), ", ")), measured
}

func (t timing) text() string {
	switch {
	case math.IsNaN(t.ns):
		return absent
	case t.unclear:
		return "noise"
	}
	return chart.Number(t.ns)
}

func (r rival) ratioText() string {
	switch {
	case math.IsNaN(r.speedup):
		return absent
	case r.withinNoise:
		return withinNoise
	case r.speedup < 1:
		return fmt.Sprintf("%.2f×", r.speedup)
	}
	return fmt.Sprintf("%.1f×", r.speedup)
}
