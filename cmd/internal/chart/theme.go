package chart

import (
	"bytes"
	"fmt"
	"html"
	"image/color"

	"gonum.org/v1/plot/vg/vgsvg"
)

// A shade is one colour's light and dark forms. Charts are drawn in the light one, and a style
// sheet swaps it, so a viewer without media queries still shows the light chart.
type shade struct{ light, dark color.RGBA }

func rgb(v uint32) color.RGBA {
	return color.RGBA{R: uint8(v >> 16 & 0xFF), G: uint8(v >> 8 & 0xFF), B: uint8(v & 0xFF), A: 0xFF}
}

var (
	paper = shade{rgb(0xFFFFFF), rgb(0x0D1117)}
	ink   = shade{rgb(0x1F2328), rgb(0xE6EDF3)}
	muted = shade{rgb(0x6E7781), rgb(0x8B949E)}
	tint  = shade{rgb(0xE1E5EA), rgb(0x2A313C)}
	grid  = shade{rgb(0xE4E8EC), rgb(0x262C36)}

	// The hues follow Okabe and Ito's set, which colour-blind readers can tell apart.
	palette = []shade{
		{rgb(0x0072B2), rgb(0x56B4E9)},
		{rgb(0xD55E00), rgb(0xFF8A3D)},
		{rgb(0x00875F), rgb(0x2FD1A0)},
		{rgb(0xB5548A), rgb(0xE69AC6)},
		{rgb(0xB08300), rgb(0xF0E442)},
		{rgb(0x5B3FBF), rgb(0xA08CFF)},
		{rgb(0x3A4149), rgb(0xC9D1D9)},
		{rgb(0x8C1D18), rgb(0xF25D6B)},
	}
)

func hex(c color.RGBA) string { return fmt.Sprintf("#%02X%02X%02X", c.R, c.G, c.B) }

// themed returns the canvas as a bare <svg> element with a title and the dark style sheet. An
// inline style sheet applies to the whole page, so every selector names the chart's class.
func themed(canvas *vgsvg.Canvas, title string) ([]byte, error) {
	var drawn bytes.Buffer
	if _, err := canvas.WriteTo(&drawn); err != nil {
		return nil, err
	}
	_, element, _ := bytes.Cut(drawn.Bytes(), []byte("<svg"))
	attributes, body, _ := bytes.Cut(element, []byte(">"))

	var out bytes.Buffer
	fmt.Fprintf(&out, "<svg class=\"chart\" role=\"img\"%s>\n<title>%s</title>\n<style>\n", attributes, html.EscapeString(title))
	// The three faces have the same widths, so the layout holds on any system.
	out.WriteString("svg.chart text{font-family:\"Liberation Sans\",Arial,Helvetica,sans-serif!important}\n")
	out.WriteString("svg.chart path{stroke-linejoin:round}\n@media (prefers-color-scheme:dark){\n")
	for _, s := range append([]shade{paper, ink, muted, tint, grid}, palette...) {
		for _, property := range []string{"fill", "stroke"} {
			if light := property + ":" + hex(s.light); bytes.Contains(body, []byte(light)) {
				fmt.Fprintf(&out, "svg.chart [style*=\"%s\"]{%s:%s!important}\n", light, property, hex(s.dark))
			}
		}
	}
	out.WriteString("}\n</style>")
	out.Write(body)
	return out.Bytes(), nil
}
