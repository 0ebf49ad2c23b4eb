package promlimit

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/puzpuzpuz/xsync/v3"
)

// A call takes from under a microsecond in memory up to a remote store's timeout.
var callBounds = [...]time.Duration{
	time.Microsecond, 10 * time.Microsecond, 100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond, 50 * time.Millisecond, 250 * time.Millisecond, time.Second,
}

// histogram uses striped counters. In the client library's histogram every core writes the same three
// words, which on two cores already costs several times what a decision does. The trade-off is that a
// scrape can see a call in its bucket before it is in the sum.
type histogram struct {
	desc        *prometheus.Desc
	buckets     [len(callBounds) + 1]*xsync.Counter
	nanoseconds *xsync.Counter
}

func newHistogram(desc *prometheus.Desc) *histogram {
	h := &histogram{desc: desc, nanoseconds: xsync.NewCounter()}
	for i := range h.buckets {
		h.buckets[i] = xsync.NewCounter()
	}
	return h
}

func (h *histogram) observe(elapsed time.Duration) {
	bucket := 0
	for bucket < len(callBounds) && elapsed > callBounds[bucket] {
		bucket++
	}
	h.buckets[bucket].Inc()
	h.nanoseconds.Add(int64(max(elapsed, 0)))
}

func (h *histogram) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- h.desc }

func (h *histogram) Collect(metrics chan<- prometheus.Metric) {
	var count uint64
	cumulative := make(map[float64]uint64, len(callBounds))
	for i, bucket := range h.buckets {
		count += uint64(bucket.Value())
		if i < len(callBounds) {
			cumulative[callBounds[i].Seconds()] = count
		}
	}
	// Read as unsigned, a sum that overflows starts again from 0, which Prometheus treats as a counter reset.
	seconds := float64(uint64(h.nanoseconds.Value())) / float64(time.Second)
	metrics <- prometheus.MustNewConstHistogram(h.desc, count, seconds, cumulative)
}
