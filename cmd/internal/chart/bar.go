package chart

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

// Bar is a chart of horizontal bars that start at zero, each with its value at its end. Every
// category has one bar of each series. The height follows from the number of bars.
type Bar struct {
	Title      string
	Label      string   // what the bars measure, with its unit; required
	Categories []string // from the top down
	Series     []Bars
	Width      float64 // in points; 0 means 600
}

// Bars is one value for each category. NaN leaves a bar out.
type Bars struct {
	Name   string
	Values []float64
}

const (
	barThickness = 11
	barGap       = 8  // between categories
	barAxis      = 36 // the room that the value axis takes
)

// SVG draws the chart.
func (c Bar) SVG() ([]byte, error) {
	if c.Label == "" || len(c.Categories) == 0 || len(c.Series) == 0 {
		return nil, invalid(c.Title, "it needs a label, a category and a series")
	}
	p := newPlot()
	p.Add(&plotter.Grid{Vertical: gridLine})

	var legend []legendEntry
	for i, s := range c.Series {
		bars, labels, err := c.bars(s)
		if err != nil {
			return nil, err
		}
		bars.Color = palette[i%len(palette)].light
		bars.Offset = barThickness * (vg.Length(len(c.Series)-1)/2 - vg.Length(i))
		labels.Offset = vg.Point{X: 3, Y: bars.Offset + 1}
		p.Add(bars, labels)
		if s.Name != "" {
			legend = append(legend, legendEntry{s.Name, bars})
		}
	}
	names := slices.Clone(c.Categories)
	slices.Reverse(names)
	p.NominalY(names...)
	p.Y.Min, p.Y.Max, p.Y.Padding = -0.5, float64(len(names))-0.5, 4
	p.X.Min = 0
	Axis{Label: c.Label}.apply(&p.X)
	height := len(names)*(len(c.Series)*barThickness+barGap) + barAxis
	return render(c.Title, legend, p, vg.Length(cmp.Or(c.Width, defaultWidth)), vg.Length(height))
}

func (c Bar) bars(s Bars) (*plotter.BarChart, *plotter.Labels, error) {
	if len(s.Values) != len(c.Categories) {
		return nil, nil, invalid(c.Title, "series %q has %d values for %d categories", s.Name, len(s.Values), len(c.Categories))
	}
	bars := &plotter.BarChart{Values: make(plotter.Values, len(s.Values)), Width: barThickness - 1, Horizontal: true}
	labels := &plotter.Labels{}
	style := textStyle(textSize - 1)
	style.YAlign = text.YCenter
	for i, v := range s.Values {
		if math.IsNaN(v) {
			continue
		}
		if !finite(v) || v < 0 {
			return nil, nil, invalid(c.Title, "series %q has the value %v, which a bar cannot show", s.Name, v)
		}
		row := len(s.Values) - 1 - i
		bars.Values[row] = v
		labels.XYs = append(labels.XYs, plotter.XY{X: v, Y: float64(row)})
		labels.Labels = append(labels.Labels, Number(v))
		labels.TextStyle = append(labels.TextStyle, style)
	}
	return bars, labels, nil
}
