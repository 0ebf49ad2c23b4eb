package sluice_test

import (
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

// The stores sweep idle keys along the way. The model has no sweeps, so they must not change any answer.
func TestEveryStoreAgreesWithTheModel(t *testing.T) {
	for _, typ := range storeTypes {
		t.Run(typ.name, func(t *testing.T) {
			conformance.Run(t, conformance.Config{
				New: func(rule sluice.Rule, clock *conformance.Clock) (conformance.Subject, error) {
					built, err := typ.build(rule, sluice.WithClock(clock.Now))
					return built.Subject, err
				},
				Tolerance: 2,
				AnyEra:    true,
				Receipts:  typ.hasKeys,
				Timelines: 20,
			})
		})
	}
}
