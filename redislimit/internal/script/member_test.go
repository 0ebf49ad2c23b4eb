package script

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
)

func TestAKindWithNoLuaIsAnError(t *testing.T) {
	kind := &spec.Kind{Name: "future-window", Code: 200}
	m := member{Spec: spec.Spec{Kind: kind, Limit: 1, Per: time.Second}.WithDefaults()}
	err := m.compile()
	require.ErrorIs(t, err, sluice.ErrInvalidRule)
	require.ErrorContains(t, err, "on Redis, future-window is not implemented")
}
