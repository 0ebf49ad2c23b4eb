package promlimit

import (
	"errors"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice"
)

var (
	// A call takes from under a microsecond in memory up to a remote store's timeout.
	callBuckets = []float64{1e-6, 1e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 0.01, 0.05, 0.25, 1}
	waitBuckets = []float64{1e-3, 0.01, 0.1, 0.5, 1, 5, 15, 60}
)

// limiterName makes the options of one limiter's series.
type limiterName string

func (n limiterName) opts(name, help string) prometheus.Opts {
	return prometheus.Opts{Name: name, Help: help, ConstLabels: prometheus.Labels{"limiter": string(n)}}
}

func (n limiterName) counter(name, help string) prometheus.CounterOpts {
	return prometheus.CounterOpts(n.opts(name, help))
}

func (n limiterName) gauge(name, help string) prometheus.GaugeOpts {
	return prometheus.GaugeOpts(n.opts(name, help))
}

func (n limiterName) histogram(name, help string, buckets []float64) prometheus.HistogramOpts {
	return prometheus.HistogramOpts{Name: name, Help: help, ConstLabels: n.opts(name, help).ConstLabels, Buckets: buckets}
}

// newStore makes every series at once, so that each is there, at 0, before its first event.
func newStore(inner sluice.Store, name string) (*Store, error) {
	if name == "" || !utf8.ValidString(name) {
		return nil, errors.New("the name must be UTF-8 text, and not empty")
	}
	n := limiterName(name)
	decisions := prometheus.NewCounterVec(n.counter("sluice_decisions_total",
		"Requests decided, by result."), []string{"result"})
	failures := prometheus.NewCounterVec(n.counter("sluice_errors_total",
		"Calls to the store that gave an error."), []string{"operation"})
	seconds := prometheus.NewHistogramVec(n.histogram("sluice_call_duration_seconds",
		"Time taken by calls to the store, other than waits.", callBuckets), []string{"operation"})
	series := func(verb string) operation {
		return operation{seconds: seconds.WithLabelValues(verb), errors: failures.WithLabelValues(verb)}
	}

	s := &Store{
		inner:   inner,
		start:   time.Now(),
		allowed: decisions.WithLabelValues("allowed"),
		refused: decisions.WithLabelValues("refused"),
		undone: prometheus.NewCounter(n.counter("sluice_undos_total",
			"Requests allowed and then taken back.")),
		waits: prometheus.NewHistogram(n.histogram("sluice_wait_duration_seconds",
			"Time spent in WaitN.", waitBuckets)),
		waitErrors: failures.WithLabelValues("wait"),
		take:       series("take"),
		peek:       series("peek"),
		charge:     series("charge"),
		refund:     series("refund"),
		reset:      series("reset"),
	}
	s.collectors = append(n.stateOf(inner), decisions, failures, seconds, s.undone, s.waits)
	return s, nil
}

// outageReporter is a store that can lose its server, as redislimit's can.
type outageReporter interface {
	Outages() uint64
	Down() bool
	Fallbacks() uint64
}

// stateOf returns the series that are read from store at each scrape.
func (n limiterName) stateOf(store sluice.Store) (state []prometheus.Collector) {
	if keyed, ok := store.(interface{ Len() int }); ok {
		state = append(state, prometheus.NewGaugeFunc(n.gauge("sluice_keys", "Keys held in memory."),
			func() float64 { return float64(keyed.Len()) }))
	}
	if capped, ok := store.(interface{ Stats() sluice.Stats }); ok {
		state = append(state, prometheus.NewCounterFunc(n.counter("sluice_keys_dropped_at_cap_total", "Keys dropped because the store was full."),
			func() float64 { return float64(capped.Stats().DroppedAtCap) }))
	}
	if remote, ok := store.(outageReporter); ok {
		state = append(state,
			prometheus.NewCounterFunc(n.counter("sluice_outages_total", "Outages of the store's server begun."),
				func() float64 { return float64(remote.Outages()) }),
			prometheus.NewCounterFunc(n.counter("sluice_fallbacks_total", "Calls answered by the failure policy."),
				func() float64 { return float64(remote.Fallbacks()) }),
			prometheus.NewGaugeFunc(n.gauge("sluice_down", "1 during an outage of the store's server, else 0."),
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
	for _, collector := range s.collectors {
		collector.Describe(descriptions)
	}
}

// Collect implements [prometheus.Collector].
func (s *Store) Collect(metrics chan<- prometheus.Metric) {
	for _, collector := range s.collectors {
		collector.Collect(metrics)
	}
}
