package sluice_test

import (
	"encoding/json"
	"flag"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestRuleValueInJSON(t *testing.T) {
	type config struct {
		API   sluice.RuleValue `json:"api"`
		Login sluice.RuleValue `json:"login"`
	}
	var read, reread config
	require.NoError(t, json.Unmarshal([]byte(`{"api": "Token Bucket 10 per sec;blocked"}`), &read))
	assert.Equal(t, sluice.All{sluice.TokenBucket{Limit: 10, Per: time.Second}, sluice.Blocked{}}, read.API.Rule())
	assert.True(t, read.Login.IsZero())
	assert.Nil(t, read.Login.Rule())

	written, err := json.Marshal(read)
	require.NoError(t, err)
	assert.JSONEq(t, `{"api": "token-bucket 10/s; blocked", "login": ""}`, string(written))
	require.NoError(t, json.Unmarshal(written, &reread))
	assert.True(t, map[config]bool{read: true}[reread], "a config that holds an All is comparable")

	require.ErrorIs(t, json.Unmarshal([]byte(`{"api": "10/s"}`), &read), sluice.ErrInvalidRule)
}

func TestRuleValueAsAFlag(t *testing.T) {
	value := sluice.Must(sluice.NewRuleValue(sluice.Blocked{}))
	flags := flag.NewFlagSet("test", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Var(&value, "limit", "")

	require.ErrorContains(t, flags.Parse([]string{"-limit", "sliding-log 5/moon"}), `"moon"`)
	require.Error(t, flags.Parse([]string{"-limit="}))
	assert.Equal(t, sluice.Blocked{}, value.Rule())

	require.NoError(t, flags.Parse([]string{"-limit", "sliding-log 5/15m"}))
	assert.Equal(t, sluice.SlidingLog{Limit: 5, Per: 15 * time.Minute}, value.Rule())
}

func TestNewRuleValueRefusesAnInvalidRule(t *testing.T) {
	for _, rule := range []sluice.Rule{nil, sluice.All{}, sluice.All{nil}, sluice.FixedWindow{Limit: 1}} {
		_, err := sluice.NewRuleValue(rule)
		require.ErrorIs(t, err, sluice.ErrInvalidRule)
	}
}
