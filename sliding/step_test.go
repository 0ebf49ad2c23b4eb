package sliding_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testkit/steptest"
	"github.com/sluice/sluice/sliding"
)

func TestTryAllowAgreesWithStepOrIsUnsure(t *testing.T) {
	origin := time.Unix(1_800_000_000, 123)
	for name, build := range map[string]func(limit int64, per time.Duration) (sliding.Algorithm, error){
		"window of 1 slot": func(limit int64, per time.Duration) (sliding.Algorithm, error) {
			return sliding.NewWindow(limit, per, 1, origin)
		},
		"window of 7 slots": func(limit int64, per time.Duration) (sliding.Algorithm, error) {
			return sliding.NewWindow(limit, per, 7, origin)
		},
		"weighted": func(limit int64, per time.Duration) (sliding.Algorithm, error) {
			return sliding.NewWeighted(limit, per, origin)
		},
		"log": func(limit int64, per time.Duration) (sliding.Algorithm, error) { return sliding.NewLog(limit, per) },
	} {
		for limit, per := range map[int64]time.Duration{1: time.Second, 6: 7 * time.Millisecond, 300: time.Hour} {
			t.Run(fmt.Sprint(name, "/", limit, " per ", per), func(t *testing.T) {
				algorithm, err := build(limit, per)
				require.NoError(t, err)
				steptest.CheckTryAllow(t, algorithm, per)
			})
		}
	}
}
