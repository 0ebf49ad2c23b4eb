package replay

import (
	"math"
	"time"
)

// A histogram is log-linear, like HdrHistogram: it counts positive durations in 1,024 buckets for each
// power of two. It keeps the greatest value of each bucket, so that a quantile is a value that really occurred.
type histogram struct {
	count   int
	octaves [64]*[1024]bucket
}

type bucket struct {
	count    int
	greatest time.Duration
}

func (h *histogram) add(d time.Duration) {
	// A float's exponent and the first ten bits of its fraction are exactly the two indexes.
	bits := math.Float64bits(float64(d))
	octave := &h.octaves[bits>>52-1023]
	if *octave == nil {
		*octave = new([1024]bucket)
	}
	b := &(*octave)[bits>>42&1023]
	b.count++
	b.greatest = max(b.greatest, d)
	h.count++
}

// percentile ranks total values, of which those that were never added are zero.
func (h *histogram) percentile(percent int64, total int) time.Duration {
	rank := (percent*int64(total)+99)/100 - int64(total-h.count)
	var found time.Duration
	for _, octave := range h.octaves {
		for i := 0; octave != nil && rank > 0 && i < len(octave); i++ {
			rank -= int64(octave[i].count)
			found = octave[i].greatest
		}
	}
	return found
}
