package sluice_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

func TestABadOptionsErrorNamesIt(t *testing.T) {
	rule := sluice.FixedWindow{Limit: 1, Per: time.Hour}
	ruleFor := func(context.Context, string) (sluice.Rule, error) { return rule, nil }
	for message, err := range map[string]error{
		"WithClock: the function is nil":         errorOf(sluice.New(rule, sluice.WithClock(nil))),
		"WithMaxKeys does not apply to New":      errorOf(sluice.New(rule, sluice.WithMaxKeys(5))),
		"WithStripes does not apply to NewKeyed": errorOf(sluice.NewKeyed[int](rule, sluice.WithStripes())),
		"n is 0, and must be at least 1":         errorOf(sluice.NewKeyed[int](rule, sluice.WithMaxKeys(0))),
		"WithRuleTTL: d is 0s":                   errorOf(sluice.NewRegistry(ruleFor, sluice.WithRuleTTL(0))),
		"ruleFor is nil":                         errorOf(sluice.NewRegistry(nil)),
	} {
		assert.ErrorContains(t, err, message)
	}
}

func TestANilOptionIsIgnoredAndThoseAfterItApply(t *testing.T) {
	forStores(t, parsedRules("fixed-window 2/day"), func(t *testing.T, typ storeType, rule sluice.Rule) {
		anHourToMidnight := sluice.WithClock(func() time.Time { return midnight.Add(-time.Hour) })
		p := newProbe(t, typ, rule, nil, anHourToMidnight, nil)
		assert.Equal(t, sluice.Decision{Allowed: true, Remaining: 1, ResetAfter: time.Hour, MoreAfter: time.Hour, Rule: rule}, p.take(1))
	})
}

// newLogger returns a logger of every level, and the text that it writes.
func newLogger() (*slog.Logger, *bytes.Buffer) {
	text := new(bytes.Buffer)
	return slog.New(slog.NewTextHandler(text, &slog.HandlerOptions{Level: slog.LevelDebug})), text
}

func TestAChangeOfRuleIsLoggedAtTheLevelDebug(t *testing.T) {
	forTypes(t, []storeType{limiterType, keyedType}, parsedRules("token-bucket 1/s"), func(t *testing.T, typ storeType, rule sluice.Rule) {
		const line = `level=DEBUG msg="sluice: the rule has changed" from="token-bucket 1/s" to=blocked`
		defer slog.SetDefault(slog.Default())
		defaultLogger, defaultText := newLogger()
		slog.SetDefault(defaultLogger)

		logger, text := newLogger()
		p := newProbe(t, typ, rule, sluice.WithLogger(logger))
		require.NoError(t, p.SetRule(rule))
		require.ErrorIs(t, p.SetRule(nil), sluice.ErrInvalidRule)
		assert.Empty(t, text.String(), "the rule has not changed")
		require.NoError(t, p.SetRule(sluice.Blocked{}))
		assert.Contains(t, text.String(), line)
		assert.Empty(t, defaultText.String())

		require.NoError(t, newProbe(t, typ, rule, sluice.WithLogger(nil)).SetRule(sluice.Blocked{}))
		assert.Contains(t, defaultText.String(), line, "a nil logger means the default one")
	})
}

func TestARegistryWarnsItsOwnLoggerWhenRuleForFails(t *testing.T) {
	defaultLog, db := admittest.DefaultLog(t), &ruleDatabase{rule: daily(10)}
	logger, text := newLogger()
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "k")
		db.set(nil, errDatabase)
		g.Refresh()
		remainingAfterTake(t, g, "k")
	}, sluice.WithLogger(logger))
	assert.Regexp(t, "level=WARN .*"+errDatabase.Error(), text.String())
	assert.Empty(t, defaultLog.Lines())
}
