package promlimit

import (
	"errors"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/puzpuzpuz/xsync/v3"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/clock"
)

var waitBuckets = []float64{1e-3, 0.01, 0.1, 0.5, 1, 5, 15, 60}

func seriesOf(limiter, name, help string) prometheus.Opts {
	return prometheus.Opts{Name: name, Help: help, ConstLabels: prometheus.Labels{"limiter": limiter}}
}

// newStore makes every series at once, so that each is exported as 0 before its first event.
func newStore(inner sluice.Store, name string) (*Store, error) {
	if name == "" || !utf8.ValidString(name) {
		return nil, errors.New("the name must be UTF-8 text, and not empty")
	}
	s := &Store{inner: inner, clock: clock.New(nil), collectors: stateOf(inner, name)}

	s.allowed, s.refused = xsync.NewCounter(), xsync.NewCounter()
	for result, count := range map[string]*xsync.Counter{"allowed": s.allowed, "refused": s.refused} {
		opts := prometheus.CounterOpts(seriesOf(name, "sluice_decisions_total", "Requests decided, by result."))
		opts.ConstLabels["result"] = result
		s.collectors = append(s.collectors, prometheus.NewCounterFunc(opts, func() float64 { return float64(count.Value()) }))
	}

	failures := prometheus.NewCounterVec(prometheus.CounterOpts(seriesOf(name, "sluice_errors_total", "Calls to the store that returned an error.")), []string{"operation"})
	for verb, op := range map[string]*operation{"take": &s.take, "peek": &s.peek, "charge": &s.charge, "refund": &s.refund, "reset": &s.reset} {
		op.errors = failures.WithLabelValues(verb)
		op.times = newHistogram(prometheus.NewDesc("sluice_call_duration_seconds", "Time taken by calls to the store, other than waits.",
			nil, prometheus.Labels{"limiter": name, "operation": verb}))
		s.collectors = append(s.collectors, op.times)
	}

	s.waitErrors = failures.WithLabelValues("wait")
	s.waits = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "sluice_wait_duration_seconds", Help: "Time spent in WaitN.", ConstLabels: prometheus.Labels{"limiter": name}, Buckets: waitBuckets,
	})
	s.undone = prometheus.NewCounter(prometheus.CounterOpts(seriesOf(name, "sluice_undos_total", "Requests allowed and then taken back.")))
	s.collectors = append(s.collectors, failures, s.waits, s.undone)
	return s, nil
}

// outageReporter is a store whose server can be unavailable, such as redislimit's.
type outageReporter interface {
	Outages() uint64
	Down() bool
	Fallbacks() uint64
}

// stateOf returns the series that are read from store at each scrape.
func stateOf(store sluice.Store, name string) (state []prometheus.Collector) {
	if keyed, ok := store.(interface{ Len() int }); ok {
		state = append(state, prometheus.NewGaugeFunc(prometheus.GaugeOpts(seriesOf(name, "sluice_keys", "Keys held in memory.")),
			func() float64 { return float64(keyed.Len()) }))
	}
	if capped, ok := store.(interface{ Stats() sluice.Stats }); ok {
		state = append(state, prometheus.NewCounterFunc(prometheus.CounterOpts(seriesOf(name, "sluice_keys_dropped_at_cap_total", "Keys dropped because the store was full.")),
			func() float64 { return float64(capped.Stats().DroppedAtCap) }))
	}
	if remote, ok := store.(outageReporter); ok {
		state = append(state,
			prometheus.NewCounterFunc(prometheus.CounterOpts(seriesOf(name, "sluice_outages_total", "Times that the store's server became unavailable.")),
				func() float64 { return float64(remote.Outages()) }),
			prometheus.NewCounterFunc(prometheus.CounterOpts(seriesOf(name, "sluice_fallbacks_total", "Calls answered by the failure policy.")),
				func() float64 { return float64(remote.Fallbacks()) }),
			prometheus.NewGaugeFunc(prometheus.GaugeOpts(seriesOf(name, "sluice_down", "1 while the store's server is unavailable, else 0.")),
				func() float64 {
					if remote.Down() {
						return 1
					}
					return 0
				}))
	}
	return state
}

// Describe implements [prometheus.Collector].
func (s *Store) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(s, descriptions)
}

// Collect implements [prometheus.Collector].
func (s *Store) Collect(metrics chan<- prometheus.Metric) {
	for _, collector := range s.collectors {
		collector.Collect(metrics)
	}
}
