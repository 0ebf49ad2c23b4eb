package sluice_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var typedRules = map[string]sluice.Rule{
	"token-bucket 100/s burst=200":           sluice.TokenBucket{Limit: 100, Per: time.Second, Burst: 200},
	"  Token Bucket 100 / SEC , Burst = 200": sluice.TokenBucket{Limit: 100, Per: time.Second, Burst: 200},
	"TokenBucket:100per minute;":             sluice.TokenBucket{Limit: 100, Per: time.Minute},
	"token_bucket\t10MB/s burst=64KiB\n":     sluice.TokenBucket{Limit: 10e6, Per: time.Second, Burst: 64 << 10},
	"token-bucket 1000.125/1.234s":           sluice.TokenBucket{Limit: 8001, Per: 8 * 1234 * time.Millisecond, Burst: 1001},
	"token-bucket 0.125/s":                   sluice.TokenBucket{Limit: 1, Per: 8 * time.Second},
	"token-bucket 1/1.234s":                  sluice.TokenBucket{Limit: 1, Per: 1234 * time.Millisecond},
	"token-bucket 512B/s burst=64B":          sluice.TokenBucket{Limit: 512, Per: time.Second, Burst: 64},
	"token-bucket 1.0010/s":                  sluice.TokenBucket{Limit: 1001, Per: 1000 * time.Second, Burst: 2},
	"token-bucket 0.5/s":                     sluice.TokenBucket{Limit: 1, Per: 2 * time.Second},
	"leaky-bucket 0.5/s capacity=100":        sluice.LeakyBucket{Limit: 1, Per: 2 * time.Second, Capacity: 100},
	"fixed-window 5000/h":                    sluice.FixedWindow{Limit: 5000, Per: time.Hour},
	"fixed-window 2.5/s":                     sluice.FixedWindow{Limit: 5, Per: 2 * time.Second},
	"sliding-window 100/1m slots=60":         sluice.SlidingWindow{Limit: 100, Per: time.Minute, Slots: 60},
	"sliding log 5/15m":                      sluice.SlidingLog{Limit: 5, Per: 15 * time.Minute},
	"weighted-window 100/m":                  sluice.WeightedWindow{Limit: 100, Per: time.Minute},
	"token-bucket 50Mbps burst=8kbit":        sluice.TokenBucket{Limit: 6_250_000, Per: time.Second, Burst: 1000},
	"token-bucket 1,500/s,burst=2,000":       sluice.TokenBucket{Limit: 1500, Per: time.Second, Burst: 2000},
	"UNLIMITED":                              sluice.Unlimited{},
	"blocked":                                sluice.Blocked{},
	"(blocked)":                              sluice.All{sluice.Blocked{}},
	"unlimited; (blocked; unlimited)":        sluice.All{sluice.Unlimited{}, sluice.All{sluice.Blocked{}, sluice.Unlimited{}}},
	"token-bucket 10/s; fixed-window 1000/day": sluice.All{
		sluice.TokenBucket{Limit: 10, Per: time.Second}, sluice.FixedWindow{Limit: 1000, Per: 24 * time.Hour},
	},
}

// mistypedRules gives, for each text, what its error must say.
var mistypedRules = map[string]string{
	"":                                       "the text ends",
	"Token-Buckit 1/s":                       `"Token-Buckit"`,
	"token-bucket":                           "Limit",
	"token-bucket many/s":                    `"many"`,
	"token-bucket -5/s":                      `"-5"`,
	"token-bucket 1.2.3/s":                   `"1.2.3"`,
	"token-bucket 1,5/s":                     `"1,5"`,
	"token-bucket 0,500/s":                   `"0,500"`,
	"token-bucket 1000,000/s":                `"1000,000"`,
	"fixed-window 10.000/h":                  `the dot in "10.000" could separate thousands or decimals: write 10000 or 10`,
	"token-bucket 1.001/s":                   `write 1001 or 1.0010`,
	"token-bucket 1.500MB/s":                 `write 1500 or 1.5`,
	"token-bucket 1/s burst=2.000":           `write 2000 or 2`,
	"fixed-window 5/3.600s":                  `write 3600 or 3.6`,
	"fixed-window 1.000.000/h":               `a dot does not separate thousands, as in "1.000.000": write 1000000`,
	"token-bucket 1B tokens/day":             `"B" could mean bytes or billion: write 1000000000 for a count, or leave out the noun for bytes`,
	"token-bucket 1.5b Requests/day":         `"b" could mean bytes or billion: write 1500000000 for`,
	"token-bucket 5e9 tokens/day burst=1B":   `"B" could mean bytes or billion`,
	"token-bucket 1MB tokens/day":            `"1MB" is an amount of data, so "tokens" cannot follow it`,
	"token-bucket 1M tokens/day":             `"M" is not read after a number: write 1000000 for a count`,
	"token-bucket 1.5 million per day":       `write 1500000 for a count`,
	"token-bucket 1/s burst=2G":              `write 2000000000 for a count`,
	"100/s token-bucket":                     `the algorithm comes before the rate: start with "token-bucket 100/s"`,
	"5 per minute, slots=6 (Sliding Window)": `start with "sliding-window 5/m"`,
	"100/s; token-bucket 1/s":                `"100/s" needs an algorithm`,
	"token-bucket 50Mb/s":                    `"Mb" could mean bits or bytes: write Mbit or MB`,
	"token-bucket 50mb/s":                    `"mb" could mean bits or bytes: write Mbit or MB`,
	"token-bucket 50 kb per second":          `write kbit or kB`,
	"token-bucket 50Gib/s":                   `write Gibit or GiB`,
	"token-bucket 50b/s":                     `write bit or B`,
	"token-bucket 50MB/s burst=64Kb":         `"Kb" could mean bits or bytes`,
	"token-bucket 50MBPS":                    `"MBPS" could mean bits or bytes: write Mbit/s or MB/s`,
	"token-bucket 50Mbps/s":                  `"/"`,
	"token-bucket 50Mbps burst=1Mbps":        `"Mbps"`,
	"fixed-window 1000/M":                    `"M" could mean minutes or months`,
	"fixed-window 1000 per 3 M":              `"M" could mean minutes or months`,
	"fixed-window 1000/month":                `"month" has no fixed length`,
	"token-bucket 1/s burst=0":               `burst=0 could mean none or the default`,
	"leaky-bucket 1/s capacity 0.0":          `capacity=0.0 could mean none or the default`,
	"sliding-window 1/s slots=0":             `slots=0 could mean none or the default`,
	"token-bucket 1e999999999/s":             `"1e999999999"`,
	"token-bucket 0/s":                       `Limit "0"`,
	"token-bucket 9223372036854775808/s":     `"9223372036854775808"`,
	"token-bucket 10XB/s":                    `"XB"`,
	"token-bucket 100":                       `"/" or "per"`,
	"token-bucket 1/fortnight":               `"fortnight"`,
	"token-bucket 1/0s":                      `Per "0s"`,
	"token-bucket 1/-1s":                     `"-1"`,
	"token-bucket 1/1.5ns":                   `"1.5ns"`,
	"token-bucket 1/99999weeks":              `"99999weeks"`,
	"token-bucket 1/s capacity=5":            `"capacity"`,
	"token-bucket 1/s burst=":                "burst",
	"token-bucket 1/s burst=1.5":             `"1.5"`,
	"token-bucket 1/s burst=1 burst=2":       `"burst"`,
	"fixed-window 1/s burst=2":               `"burst"`,
	"sliding-window 1/s slots=4294967297":    `"4294967297"`,
	"unlimited 5/s":                          `"5"`,
	"(unlimited":                             `")"`,
	"unlimited;;blocked":                     `";"`,
	"\xff":                                   `"\xff"`,
	strings.Repeat("(", 4097):                "at most 4096",
}

func TestParseRuleReadsWhatPeopleType(t *testing.T) {
	for text, want := range typedRules {
		got, err := sluice.ParseRule(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)

		again, err := sluice.ParseRule(got.String())
		require.NoError(t, err, got.String())
		assert.Equal(t, want, again)
	}
}

func TestParseRuleNamesTheWordAtFault(t *testing.T) {
	for text, want := range mistypedRules {
		rule, err := sluice.ParseRule(text)
		require.ErrorIs(t, err, sluice.ErrInvalidRule, text)
		require.ErrorContains(t, err, want, text)
		assert.Nil(t, rule, text)
	}
}

func TestParseRuleOffersTwoAlgorithmsForABareRate(t *testing.T) {
	_, err := sluice.ParseRule("100/s")
	require.ErrorIs(t, err, sluice.ErrInvalidRule)
	require.ErrorContains(t, err, `"token-bucket 100/s" allows a burst`)
	require.ErrorContains(t, err, `"sliding-window 100/s" never passes more`)
}

func TestParseRate(t *testing.T) {
	for text, want := range map[string]struct {
		limit int64
		per   time.Duration
	}{
		"100/s":                 {100, time.Second},
		"010/s":                 {10, time.Second},
		"10r/m":                 {10, time.Minute},
		"1_000 requests per hr": {1000, time.Hour},
		"1 every 1.3 seconds":   {1, 1300 * time.Millisecond},
		".1/s":                  {1, 10 * time.Second},
		"0.3/s":                 {3, 10 * time.Second},
		"1e6/day":               {1e6, 24 * time.Hour},
		"10k/2 weeks":           {1e4, 14 * 24 * time.Hour},
		"2/1h30m":               {2, 90 * time.Minute},
		"1.5kB/5µs":             {1500, 5 * time.Microsecond},
		"10 GB/s":               {1e10, time.Second},
		"10mib/ms":              {10 << 20, time.Millisecond},
		"50Mbit/s":              {6_250_000, time.Second},
		"50Mbps":                {6_250_000, time.Second},
		"50 mbps":               {6_250_000, time.Second},
		"50MBps":                {50e6, time.Second},
		"1 Gibit/s":             {1 << 27, time.Second},
		"100 bits per second":   {25, 2 * time.Second},
		"300bps":                {75, 2 * time.Second},
		"2 Mbytes/s":            {2e6, time.Second},
		"1,000 requests/day":    {1000, 24 * time.Hour},
		"12,345,678.5/MIN":      {24_691_357, 2 * time.Minute},
		"2/1H30M":               {2, 90 * time.Minute},
		"0.5GiB/s":              {1 << 29, time.Second},
	} {
		limit, per, err := sluice.ParseRate(text)
		require.NoError(t, err, text)
		assert.Equal(t, want.limit, limit, text)
		assert.Equal(t, want.per, per, text)
	}
	for _, text := range []string{"", "100", "0/s", "1/s burst=2", "token-bucket 1/s", strings.Repeat("1", 5000)} {
		_, _, err := sluice.ParseRate(text)
		require.ErrorIs(t, err, sluice.ErrInvalidRule, text)
	}
}

func TestRuleText(t *testing.T) {
	for want, rule := range map[string]sluice.Rule{
		"token-bucket 100/s burst=200":    sluice.TokenBucket{Limit: 100, Per: time.Second, Burst: 200},
		"leaky-bucket 1/1.3s capacity=7":  sluice.LeakyBucket{Limit: 1, Per: 1300 * time.Millisecond, Capacity: 7},
		"fixed-window 5/366days":          sluice.FixedWindow{Limit: 5, Per: 366 * 24 * time.Hour},
		"sliding-window 9/1h30m slots=60": sluice.SlidingWindow{Limit: 9, Per: 90 * time.Minute, Slots: 60},
		"sliding-log 5/10m":               sluice.SlidingLog{Limit: 5, Per: 10 * time.Minute},
		"weighted-window -1/0s":           sluice.WeightedWindow{Limit: -1},
		"<nil>; <nil>; blocked":           sluice.All{nil, (*sluice.TokenBucket)(nil), sluice.Blocked{}},
		"()":                              sluice.All{},
	} {
		assert.Equal(t, want, rule.String())
	}
}

func TestTextOfAnAllThatContainsItselfIsFinite(t *testing.T) {
	loop := make(sluice.All, 8)
	for i := range loop {
		loop[i] = loop
	}
	assert.Less(t, len(loop.String()), 5000)
}

func FuzzParseRule(f *testing.F) {
	for text := range typedRules {
		f.Add(text)
	}
	for text := range mistypedRules {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := sluice.ParseRule(text)
		if err != nil {
			require.ErrorIs(t, err, sluice.ErrInvalidRule)
			return
		}
		again, err := sluice.ParseRule(rule.String())
		require.NoError(t, err)
		require.Equal(t, rule, again)
	})
}
