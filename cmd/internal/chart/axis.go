package chart

import (
	"math"
	"strconv"
	"time"

	"gonum.org/v1/plot"
)

// Axis describes one scale of a chart.
type Axis struct {
	Label string // what is measured, with its unit, such as "time a call (ns)"; required
	Log   bool   // every value must then be positive
	Time  bool   // values are Unix seconds, shown in UTC

	// Max makes the axis reach at least this far, so that several charts can share a scale.
	Max float64

	// Ticks replaces the automatic ticks.
	Ticks []Tick
}

// Tick is a labelled mark on an axis.
type Tick struct {
	Value float64
	Label string
}

func (a Axis) holds(v float64) bool { return finite(v) && (!a.Log || v > 0) }

// apply styles an axis whose range already covers the data.
func (a Axis) apply(axis *plot.Axis) {
	axis.Label.Text = a.Label
	axis.Max = max(axis.Max, a.Max)
	axis.Tick.Marker = plot.TickerFunc(linearTicks)
	switch {
	case a.Log:
		if axis.Max < 10*axis.Min { // too narrow to be sure of two ticks
			axis.Min, axis.Max = axis.Min/2, axis.Max*2
		}
		axis.Scale, axis.Tick.Marker = plot.LogScale{}, plot.TickerFunc(logTicks)
	case a.Time:
		axis.Tick.Marker = plot.TickerFunc(timeTicks)
	}
	if axis.Min == axis.Max {
		axis.Max++
	}
	if len(a.Ticks) > 0 {
		ticks := make(plot.ConstantTicks, len(a.Ticks))
		for i, t := range a.Ticks {
			ticks[i] = plot.Tick(t)
		}
		axis.Tick.Marker = ticks
	}
}

// Number writes v to three significant figures, with k, M or G from ten thousand up.
func Number(v float64) string {
	suffix := ""
	switch size := math.Abs(v); {
	case size >= 1e9:
		v, suffix = v/1e9, "G"
	case size >= 1e6:
		v, suffix = v/1e6, "M"
	case size >= 1e4:
		v, suffix = v/1e3, "k"
	case size >= 100:
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	decimals := 0
	if v != 0 {
		decimals = max(0, 2-int(math.Floor(math.Log10(math.Abs(v)))))
	}
	scale := math.Pow10(decimals)
	return strconv.FormatFloat(math.Round(v*scale)/scale, 'f', -1, 64) + suffix
}

const mostTicks = 7

func evenTicks(low, high, step float64, label func(float64) string) []plot.Tick {
	var ticks []plot.Tick
	first := math.Ceil(low / step)
	for i := range mostTicks + 1 {
		if v := (first + float64(i)) * step; v <= high {
			ticks = append(ticks, plot.Tick{Value: v, Label: label(v)})
		}
	}
	return ticks
}

// roundStep returns the least of 1, 2 or 5 times a power of ten that is at least size.
func roundStep(size float64) float64 {
	power := math.Pow10(int(math.Floor(math.Log10(size))))
	for _, multiple := range []float64{1, 2, 5} {
		if multiple*power >= size {
			return multiple * power
		}
	}
	return 10 * power
}

func linearTicks(low, high float64) []plot.Tick {
	return evenTicks(low, high, roundStep((high-low)/mostTicks), Number)
}

func logTicks(low, high float64) []plot.Tick {
	multiples := []float64{1, 2, 5}
	if high/low > 1000 {
		multiples = multiples[:1]
	}
	var ticks []plot.Tick
	for exponent := int(math.Floor(math.Log10(low))); exponent <= int(math.Ceil(math.Log10(high))); exponent++ {
		for _, multiple := range multiples {
			if v := multiple * math.Pow10(exponent); low <= v && v <= high {
				ticks = append(ticks, plot.Tick{Value: v, Label: Number(v)})
			}
		}
	}
	return ticks
}

func timeTicks(low, high float64) []plot.Tick {
	const minute, hour, day = 60, 3600, 86400
	least := (high - low) / 5 // fewer ticks than on a numeric axis, since the labels are long
	step := day * math.Ceil(roundStep(least/day))
	for _, s := range []float64{12 * hour, 6 * hour, 3 * hour, 2 * hour, hour, 30 * minute, 15 * minute, 10 * minute, 5 * minute, 2 * minute, minute, 30, 15, 5, 2} {
		if s >= least {
			step = s
		}
	}
	if least <= 1 {
		step = roundStep(least)
	}
	layout := "15:04:05.999"
	switch {
	case step >= day:
		layout = time.DateOnly
	case step >= 3*hour:
		layout = "Jan 2 15:04"
	case step >= minute:
		layout = "15:04"
	}
	return evenTicks(low, high, step, func(v float64) string {
		return time.UnixMilli(int64(math.Round(v * 1e3))).UTC().Format(layout)
	})
}
