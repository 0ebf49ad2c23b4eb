package chart

import (
	"cmp"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// Line is a line chart. Unless it is logarithmic, its Y axis includes zero.
type Line struct {
	Title  string
	X, Y   Axis
	Series []Series

	// Width and Height are in points; 0 means 600 and 220. Height leaves out the title and legend.
	Width, Height float64
}

// Series is one line. Lines take their colours in order; the first lies on top.
// A Reference takes no colour, and lies under them all.
type Series struct {
	Name      string
	X, Y      []float64
	Steps     bool // hold each value until the next X
	Points    bool // mark each point
	Dashed    bool
	Shaded    bool // tint the area below; for a Reference, since it hides what is under it
	Reference bool // grey: context, such as the load offered or the limit
}

// SVG draws the chart.
func (c Line) SVG() ([]byte, error) {
	if c.X.Label == "" || c.Y.Label == "" || len(c.Series) == 0 {
		return nil, invalid(c.Title, "it needs a label on both axes, and a series")
	}
	p := newPlot()
	p.Add(&plotter.Grid{Vertical: gridLine, Horizontal: gridLine})

	var legend []legendEntry
	var layers []plot.Plotter // of the coloured lines, from the top down
	coloured := 0
	for _, s := range c.Series {
		points, err := c.points(s)
		if err != nil {
			return nil, err
		}
		line := &plotter.Line{XYs: points, LineStyle: draw.LineStyle{Color: muted.light, Width: 1}}
		if s.Dashed {
			line.Dashes = []vg.Length{5, 3}
		}
		if !s.Reference {
			line.Color, line.Width = palette[coloured%len(palette)].light, 1.5
			if coloured++; coloured > len(palette) {
				line.Dashes = []vg.Length{1.5, 2}
			}
		}
		if s.Shaded {
			line.FillColor = tint.light
		}
		if s.Steps {
			line.StepStyle = plotter.PostStep
		}
		parts := []plot.Plotter{line}
		if s.Points || len(points) == 1 {
			parts = append(parts, &plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: line.Color, Radius: 2.5, Shape: draw.CircleGlyph{}}})
		}
		if s.Reference {
			p.Add(parts...)
		} else {
			layers = append(layers, parts...)
		}
		if s.Name != "" {
			legend = append(legend, legendEntry{s.Name, line})
		}
	}
	slices.Reverse(layers)
	p.Add(layers...)
	c.X.apply(&p.X)
	if c.Y.Log {
		p.Y.Min /= 1.2
	} else {
		p.Y.Min = min(p.Y.Min, 0)
	}
	c.Y.apply(&p.Y)
	p.Y.Max *= 1.05 // keeps the highest line off the edge
	return render(c.Title, legend, p, vg.Length(cmp.Or(c.Width, defaultWidth)), vg.Length(cmp.Or(c.Height, 220)))
}

func (c Line) points(s Series) (plotter.XYs, error) {
	if len(s.X) == 0 || len(s.X) != len(s.Y) {
		return nil, invalid(c.Title, "series %q has %d X and %d Y values", s.Name, len(s.X), len(s.Y))
	}
	points := make(plotter.XYs, len(s.X))
	for i, x := range s.X {
		if !c.X.holds(x) || !c.Y.holds(s.Y[i]) {
			return nil, invalid(c.Title, "series %q has the point (%v, %v), which its axes cannot show", s.Name, x, s.Y[i])
		}
		points[i] = plotter.XY{X: x, Y: s.Y[i]}
	}
	return points, nil
}
