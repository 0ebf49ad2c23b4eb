package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
)

func TestThePromisesOfEveryKindTellGoodHistoriesFromBadOnes(t *testing.T) {
	admitted := func(n int64) model.Call { return model.Call{N: n, Allowed: true} }
	refused := model.Call{N: 1}
	for _, rule := range conformance.EachKind(5, time.Second) {
		t.Run(rule.String(), func(t *testing.T) {
			require.NoError(t, model.CheckNeverOver(rule, []model.Call{admitted(4), admitted(1), refused}))
			require.ErrorContains(t, model.CheckNeverOver(rule, []model.Call{admitted(4), admitted(2)}), "passed 6")
			require.NoError(t, model.CheckNeverWronglyRefused(rule, []model.Call{admitted(5), refused}))
			assert.ErrorContains(t, model.CheckNeverWronglyRefused(rule, []model.Call{admitted(4), refused}), "had room")
		})
	}
}
