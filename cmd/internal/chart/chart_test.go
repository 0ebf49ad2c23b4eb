package chart

import (
	"encoding/xml"
	"math"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type drawable interface{ SVG() ([]byte, error) }

// texts draws the chart, parses it as XML, and returns its text.
func texts(t *testing.T, c drawable) []string {
	t.Helper()
	svg, err := c.SVG()
	require.NoError(t, err)
	var parsed struct {
		Plain   []string `xml:"g>text"`
		Rotated []string `xml:"g>g>text"`
	}
	require.NoError(t, xml.Unmarshal(svg, &parsed))
	assert.NotContains(t, string(svg), "NaN")
	return append(parsed.Plain, parsed.Rotated...)
}

func line(x, y []float64) Line {
	return Line{Title: "Title", X: Axis{Label: "keys"}, Y: Axis{Label: "time (ns)"}, Series: []Series{{Name: "ours", X: x, Y: y, Shaded: true}}}
}

func bar(values ...float64) Bar {
	return Bar{Title: "Title", Label: "time (ns)", Categories: []string{"a", "b"}, Series: []Bars{{Name: "ours", Values: values}}}
}

func TestChartsAreLabelled(t *testing.T) {
	c := line([]float64{1, 1e6}, []float64{20, 75})
	c.X.Log = true
	assert.Subset(t, texts(t, c), []string{"Title", "keys", "time (ns)", "ours", "0", "1000", "1M"})
	assert.Subset(t, texts(t, bar(12.345, math.NaN())), []string{"Title", "time (ns)", "a", "b", "ours", "12.3"})
}

func TestTimeAxisShowsRoundTimes(t *testing.T) {
	for span, want := range map[float64]string{0.5: "00:00:00.2", 20: "00:00:15", 3000: "00:30", 86400: "Jan 1 12:00", 5 * 86400: "2026-01-03"} {
		c := line([]float64{1767225600, 1767225600 + span}, []float64{1, 2})
		c.X.Time = true
		assert.Contains(t, texts(t, c), want)
	}
}

func TestFlatDataIsDrawn(t *testing.T) {
	one := line([]float64{5}, []float64{5})
	one.X.Log, one.Y.Log = true, true
	for _, c := range []drawable{one, line([]float64{0}, []float64{0}), bar(0, 0), bar(math.NaN(), math.NaN())} {
		assert.Contains(t, texts(t, c), "Title")
	}
}

func TestTextIsEscaped(t *testing.T) {
	c := bar(1, 2)
	c.Title, c.Categories[0] = "</title><script>", "<b>&"
	assert.Subset(t, texts(t, c), []string{"</title><script>", "<b>&"})
}

func TestEveryColourHasADarkForm(t *testing.T) {
	for _, c := range []drawable{line([]float64{1, 2}, []float64{1, 2}), bar(1, 2)} {
		svg, err := c.SVG()
		require.NoError(t, err)
		used := regexp.MustCompile(`[";]((?:fill|stroke):#[0-9A-F]{6})`).FindAllSubmatch(svg, -1)
		require.NotEmpty(t, used)
		for _, match := range used {
			require.Contains(t, string(svg), `[style*="`+string(match[1])+`"]`)
		}
	}
}

func TestBadContentIsRejected(t *testing.T) {
	zeroOnLog, unlabelled := line([]float64{0}, []float64{1}), line([]float64{1}, []float64{1})
	zeroOnLog.X.Log, unlabelled.Y.Label = true, ""
	for _, c := range []drawable{zeroOnLog, unlabelled, line([]float64{1}, nil), line([]float64{1}, []float64{math.Inf(1)}), bar(1), bar(-1, 1), Bar{}} {
		_, err := c.SVG()
		assert.ErrorIs(t, err, ErrInvalid)
	}
}

func TestNumber(t *testing.T) {
	for v, want := range map[float64]string{0: "0", 0.30000000004: "0.3", 12.345: "12.3", 1234: "1234", 25000: "25k", 1.5e6: "1.5M", 2e9: "2G"} {
		assert.Equal(t, want, Number(v))
	}
}
