package sluice

import (
	"math"
	"time"

	"github.com/sluice/sluice/atomic"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/sliding"
)

// The table of kinds has a row for each rule but All: its traits, its algorithm, and its conversion to and
// from a Spec. Every other part of Sluice learns about the rules from here.
func init() {
	spec.Define(spec.Kind{
		Name: "token-bucket", Code: 1, Option: "burst", Bucket: true, ChargesLate: true,
		New: func(s spec.Spec, _ time.Time) (step.Provider, error) {
			return atomic.NewTokenBucket(s.Limit, s.Per, s.Capacity)
		},
	},
		func(r TokenBucket) spec.Spec { return spec.Spec{Limit: r.Limit, Per: r.Per, Capacity: r.Burst} },
		func(s spec.Spec) TokenBucket { return TokenBucket{s.Limit, s.Per, s.Capacity} })

	spec.Define(spec.Kind{
		Name: "leaky-bucket", Code: 2, Option: "capacity", Bucket: true, Delays: true,
		New: func(s spec.Spec, _ time.Time) (step.Provider, error) {
			return atomic.NewLeakyBucket(s.Limit, s.Per, s.Capacity)
		},
	},
		func(r LeakyBucket) spec.Spec { return spec.Spec{Limit: r.Limit, Per: r.Per, Capacity: r.Capacity} },
		func(s spec.Spec) LeakyBucket { return LeakyBucket{s.Limit, s.Per, s.Capacity} })

	spec.Define(spec.Kind{
		Name: "fixed-window", Code: 3, ResetsAtOnce: true, ChargesLate: true,
		New: func(s spec.Spec, origin time.Time) (step.Provider, error) {
			return atomic.NewFixedWindow(s.Limit, s.Per, origin)
		},
	},
		func(r FixedWindow) spec.Spec { return spec.Spec{Limit: r.Limit, Per: r.Per} },
		func(s spec.Spec) FixedWindow { return FixedWindow{s.Limit, s.Per} })

	spec.Define(spec.Kind{
		Name: "sliding-window", Code: 5, Option: "slots", DefaultSlots: sliding.DefaultSlots, ChargesLate: true,
		New: func(s spec.Spec, origin time.Time) (step.Provider, error) {
			return sliding.NewWindow(s.Limit, s.Per, s.Slots, origin)
		},
	},
		func(r SlidingWindow) spec.Spec { return spec.Spec{Limit: r.Limit, Per: r.Per, Slots: r.Slots} },
		func(s spec.Spec) SlidingWindow { return SlidingWindow{s.Limit, s.Per, s.Slots} })

	spec.Define(spec.Kind{
		Name: "sliding-log", Code: 6,
		New: func(s spec.Spec, _ time.Time) (step.Provider, error) { return sliding.NewLog(s.Limit, s.Per) },
	},
		func(r SlidingLog) spec.Spec { return spec.Spec{Limit: r.Limit, Per: r.Per} },
		func(s spec.Spec) SlidingLog { return SlidingLog{s.Limit, s.Per} })

	spec.Define(spec.Kind{
		Name: "weighted-window", Code: 4, ChargesLate: true,
		New: func(s spec.Spec, origin time.Time) (step.Provider, error) {
			return sliding.NewWeighted(s.Limit, s.Per, origin)
		},
	},
		func(r WeightedWindow) spec.Spec { return spec.Spec{Limit: r.Limit, Per: r.Per} },
		func(s spec.Spec) WeightedWindow { return WeightedWindow{s.Limit, s.Per} })

	defineStateless[Unlimited]("unlimited", math.MaxInt64)
	defineStateless[Blocked]("blocked", 0)
}

func defineStateless[R Rule](name string, capacity int64) {
	spec.Define(spec.Kind{
		Name: name,
		New:  func(spec.Spec, time.Time) (step.Provider, error) { return step.Constant(capacity), nil },
	},
		func(R) spec.Spec { return spec.Spec{Capacity: capacity} },
		func(spec.Spec) (rule R) { return rule })
}
