package sluice_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func readAll(t *testing.T, patterns ...string) (text string) {
	t.Helper()
	for _, pattern := range patterns {
		for _, name := range sluice.Must(filepath.Glob(pattern)) {
			text += string(sluice.Must(os.ReadFile(name)))
		}
	}
	require.NotEmpty(t, text)
	return strings.Join(strings.Fields(text), " ")
}

func TestTheManualsCodeIsTested(t *testing.T) {
	tests := readAll(t, "*_test.go", "../*_test.go")
	manual := readAll(t, "../docs/keys.md", "../docs/waiting.md", "../docs/testing.md", "../docs/migrating.md")
	blocks := regexp.MustCompile("```go (.*?) ```").FindAllStringSubmatch(manual, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		assert.True(t, strings.Contains(tests, block[1]), "no test holds %s", block[1]) //nolint:testifylint // Contains would print every test.
	}
}

func TestEveryTestThatTheGuaranteesNameExists(t *testing.T) {
	declared := regexp.MustCompile(`func (Test\w+)`).FindAllString(readAll(t, "*_test.go", "../*_test.go"), -1)
	for _, name := range regexp.MustCompile(`Test[A-Z]\w+`).FindAllString(readAll(t, "../docs/guarantees.md"), -1) {
		assert.Contains(t, declared, "func "+name)
	}
}

func TestTheManualsSynctestRecipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 1, Per: time.Hour}))
		start := time.Now()
		for range 3 {
			require.NoError(t, limiter.Wait(t.Context()))
		}
		assert.Equal(t, 2*time.Hour, time.Since(start))
	})
}

func TestTheManualsWaitRecipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, start := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 1, Per: time.Hour})), time.Now()
		var served []time.Duration
		serve := func(ctx context.Context) error {
			if err := limiter.Wait(ctx); err != nil {
				return err
			}
			served = append(served, time.Since(start))
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Minute)
		defer cancel()
		require.NoError(t, serve(ctx))
		require.NoError(t, serve(ctx))
		require.ErrorIs(t, serve(ctx), sluice.ErrWouldMissDeadline)
		assert.Equal(t, []time.Duration{0, time.Hour}, served)
	})
}
