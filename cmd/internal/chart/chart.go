// Package chart draws line and bar charts as SVG.
//
// A chart is one <svg> element that needs nothing else, so it can be saved as a file or put inline
// in a page. It paints its own background and follows the reader's light or dark setting.
package chart

import (
	"errors"
	"fmt"
	"math"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Sizes are in points, of which a CSS pixel is 0.75.
const (
	defaultWidth = 600
	margin       = 10
	legendRow    = 15
	swatchWidth  = 20
	textSize     = 10
	titleSize    = 12
)

// ErrInvalid is wrapped by every error about a chart's content.
var ErrInvalid = errors.New("invalid chart")

func invalid(title, format string, args ...any) error {
	return fmt.Errorf("%w %q: %s", ErrInvalid, title, fmt.Sprintf(format, args...))
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

func textStyle(size vg.Length) text.Style {
	return text.Style{
		Color:   ink.light,
		Font:    font.Font{Typeface: "Liberation", Variant: "Sans", Size: size},
		Handler: plot.DefaultTextHandler,
	}
}

var gridLine = draw.LineStyle{Color: grid.light, Width: 0.75}

func newPlot() *plot.Plot {
	p := plot.New()
	p.BackgroundColor = nil
	style := textStyle(textSize)
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Color, axis.Tick.Color = muted.light, muted.light
		axis.Label.TextStyle.Font, axis.Label.TextStyle.Color = style.Font, ink.light
		axis.Tick.Label.Font, axis.Tick.Label.Color = style.Font, ink.light
		axis.Label.Padding = 4
		axis.Padding = 2
	}
	return p
}

type legendEntry struct {
	name   string
	swatch plot.Thumbnailer
}

// render lays out the title, the legend and the plot from the top down. The library's own legend
// lies over the data, and so can hide it.
func render(title string, legend []legendEntry, p *plot.Plot, width, plotHeight vg.Length) ([]byte, error) {
	style := textStyle(textSize)
	style.YAlign = text.YCenter
	places := make([]vg.Point, len(legend)) // measured from the top left
	next := vg.Point{X: margin, Y: margin + titleSize + legendRow}
	header := vg.Length(margin + titleSize + margin)
	for i, entry := range legend {
		entryWidth := swatchWidth + 4 + style.Width(entry.name)
		if next.X > margin && next.X+entryWidth > width-margin {
			next = vg.Point{X: margin, Y: next.Y + legendRow}
		}
		places[i] = next
		next.X += entryWidth + 14
		header = next.Y + legendRow
	}

	height := header + plotHeight + margin
	svg := vgsvg.New(width, height)
	canvas := draw.New(svg)
	canvas.SetColor(paper.light)
	canvas.Fill(canvas.Path())

	heading := textStyle(titleSize)
	heading.YAlign = text.YTop
	if overflow := heading.Width(title) / (width - 2*margin); overflow > 1 {
		heading.Font.Size /= overflow
	}
	canvas.FillText(heading, vg.Point{X: margin, Y: height - margin}, title)
	for i, entry := range legend {
		x, y := places[i].X, height-places[i].Y
		entry.swatch.Thumbnail(&draw.Canvas{Canvas: svg, Rectangle: vg.Rectangle{
			Min: vg.Point{X: x, Y: y - 5}, Max: vg.Point{X: x + swatchWidth, Y: y + 3},
		}})
		canvas.FillText(style, vg.Point{X: x + swatchWidth + 4, Y: y}, entry.name)
	}
	p.Draw(draw.Crop(canvas, margin, -1.5*margin, margin, -header))
	return themed(svg, title)
}
