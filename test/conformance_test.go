package sluice_test

import (
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

// Idle keys are swept along the way, which the model knows nothing of: it must not show.
func TestEveryStoreAgreesWithTheModel(t *testing.T) {
	for _, kind := range storeKinds {
		t.Run(kind.name, func(t *testing.T) {
			conformance.Run(t, conformance.Config{
				New: func(rule sluice.Rule, clock *conformance.Clock) (conformance.Subject, error) {
					built, err := kind.build(rule, sluice.WithClock(clock.Now))
					return built.Subject, err
				},
				Tolerance: 2,
				AnyEra:    true,
				Undo:      kind.name != limiterKind.name,
				Timelines: 20,
			})
		})
	}
}
