package report

import (
	"slices"
	"time"

	"github.com/sluice/sluice/cmd/internal/chart"
	"github.com/sluice/sluice/cmd/internal/replay"
)

type drawable interface{ SVG() ([]byte, error) }

// Two charts fit side by side on a wide page.
const chartWidth, chartHeight = 420, 160

func (f *Figures) replayCharts() []drawable {
	refused := chart.Bar{Title: "Requests refused", Label: "share of all requests (%)", Categories: f.shortNames(), Series: make([]chart.Bars, 1), Width: chartWidth}
	peak := chart.Bar{Title: "The most that one client got through", Label: "requests in any span of the rule's period", Categories: f.shortNames(), Series: make([]chart.Bars, 1), Width: chartWidth}
	for _, r := range f.Rules {
		refused.Series[0].Values = append(refused.Series[0].Values, 100*float64(r.Refused)/float64(f.Requests))
		peak.Series[0].Values = append(peak.Series[0].Values, float64(r.Peak))
	}
	return append([]drawable{refused, peak}, f.timelines(chart.Axis{Label: "time (UTC)", Time: true}, time.Second)...)
}

func (f *Figures) simulationCharts() []drawable {
	bins := f.results[0].Timeline.Bins
	u := unitOf(bins.Width * time.Duration(bins.Count) / 3)
	return f.timelines(chart.Axis{Label: "time (" + u.symbol + ")"}, u.size)
}

// timelines draws a chart for each rule, all on one scale. Times are in units of xUnit.
func (f *Figures) timelines(x chart.Axis, xUnit time.Duration) []drawable {
	bins := f.results[0].Timeline.Bins
	offered := bins.Offered(f.table)
	y := chart.Axis{Label: "requests in " + duration(bins.Width), Max: float64(slices.Max(offered))}
	for _, r := range f.results {
		y.Max = max(y.Max, float64(slices.Max(r.Timeline.Passed)))
	}
	charts := make([]drawable, len(f.results))
	for i, r := range f.results {
		offeredLine := steps("offered", bins, offered, xUnit)
		offeredLine.Reference, offeredLine.Shaded = true, true
		charts[i] = chart.Line{
			Title: r.Rule.String(), X: x, Y: y, Width: chartWidth, Height: chartHeight,
			Series: []chart.Series{offeredLine, steps("got through", bins, r.Timeline.Passed, xUnit), steps("refused", bins, r.Timeline.Refused, xUnit)},
		}
	}
	return charts
}

func steps(name string, bins replay.Bins, counts []int, xUnit time.Duration) chart.Series {
	s := chart.Series{Name: name, Steps: true}
	for i := range len(counts) + 1 { // one more point closes the last bin
		s.X = append(s.X, (float64(bins.Start)+float64(i)*float64(bins.Width))/float64(xUnit))
		s.Y = append(s.Y, float64(counts[min(i, len(counts)-1)]))
	}
	return s
}
