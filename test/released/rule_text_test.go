package released

import (
	"encoding/json"
	"flag"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestParseRule(t *testing.T) {
	for text, want := range map[string]sluice.Rule{
		"token-bucket 100/s burst=200":    sluice.TokenBucket{Limit: 100, Per: time.Second, Burst: 200},
		"leaky-bucket 0.5/s capacity=100": sluice.LeakyBucket{Limit: 1, Per: 2 * time.Second, Capacity: 100},
		"fixed-window 5000/h":             sluice.FixedWindow{Limit: 5000, Per: time.Hour},
		"sliding-window 100/1m slots=60":  sluice.SlidingWindow{Limit: 100, Per: time.Minute, Slots: 60},
		"sliding-log 5/15m":               sluice.SlidingLog{Limit: 5, Per: 15 * time.Minute},
		"weighted-window 100 per minute":  sluice.WeightedWindow{Limit: 100, Per: time.Minute},
		"unlimited":                       sluice.Unlimited{},
		"blocked":                         sluice.Blocked{},
		"Token Bucket 10 per second, burst 20; fixed-window 1k/day": sluice.All{
			sluice.TokenBucket{Limit: 10, Per: time.Second, Burst: 20},
			sluice.FixedWindow{Limit: 1000, Per: day},
		},
	} {
		rule, err := sluice.ParseRule(text)
		require.NoError(t, err)
		assert.Equal(t, want, rule)
		assert.Equal(t, want, sluice.Must(sluice.ParseRule(rule.String())))
	}

	for _, text := range []string{"100/s", "sliding-log 5/fortnight"} {
		_, err := sluice.ParseRule(text)
		assert.ErrorIs(t, err, sluice.ErrInvalidRule, text)
	}
}

func TestParseRate(t *testing.T) {
	for text, want := range map[string]sluice.FixedWindow{
		"2.5/s":                     {Limit: 5, Per: 2 * time.Second},
		"10MiB per minute":          {Limit: 10 << 20, Per: time.Minute},
		"1_000 requests every week": {Limit: 1000, Per: 7 * day},
		"1e6/1h30m":                 {Limit: 1_000_000, Per: 90 * time.Minute},
	} {
		limit, per, err := sluice.ParseRate(text)
		require.NoError(t, err)
		assert.Equal(t, want, sluice.FixedWindow{Limit: limit, Per: per})
	}
}

func TestPerSecond(t *testing.T) {
	assert.Equal(t, "token-bucket 100/s burst=200", sluice.PerSecond(100, 200).String())
	assert.Equal(t, "token-bucket 1/3s burst=1", sluice.PerSecond(1.0/3, 1).String())
	assert.Equal(t, sluice.Unlimited{}, sluice.PerSecond(math.Inf(1), 0))
	assert.Equal(t, sluice.Blocked{}, sluice.PerSecond(10, 0))
	_, err := sluice.New(sluice.PerSecond(math.NaN(), 1))
	assert.ErrorIs(t, err, sluice.ErrInvalidRule)
}

func TestRuleValue(t *testing.T) {
	var config struct {
		Logins sluice.RuleValue `json:"logins"`
	}
	_, err := sluice.New(config.Logins.Rule())
	require.ErrorIs(t, err, sluice.ErrInvalidRule)

	require.NoError(t, json.Unmarshal([]byte(`{"logins": "sliding-log 5 per 15 minutes"}`), &config))
	assert.Equal(t, sluice.SlidingLog{Limit: 5, Per: 15 * time.Minute}, config.Logins.Rule())
	assert.JSONEq(t, `{"logins": "sliding-log 5/15m"}`, string(sluice.Must(json.Marshal(config))))

	value := sluice.Must(sluice.NewRuleValue(sluice.Unlimited{}))
	flags := flag.NewFlagSet("server", flag.ContinueOnError)
	flags.Var(&value, "rule", "the limit")
	require.NoError(t, flags.Parse([]string{"-rule", "blocked; unlimited"}))
	names := map[sluice.RuleValue]string{sluice.Must(sluice.NewRuleValue(sluice.All{sluice.Blocked{}, sluice.Unlimited{}})): "both"}
	assert.Equal(t, "both", names[value], "a RuleValue is comparable, even when it holds an All")
}
