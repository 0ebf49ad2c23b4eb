package spec_test

import (
	"os"
	"reflect"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/step"
)

// examples returns a kind's Spec with its defaults, and with its option set if it has one.
func examples(kind *spec.Kind) []spec.Spec {
	plain := spec.Spec{Kind: kind, Limit: 7, Per: 90 * time.Second}
	if kind.Stateless() {
		plain, _ = spec.AsWritten(spec.Spec{Kind: kind}.Rule())
	}
	withOption := plain
	switch {
	case kind.Option == "":
		return []spec.Spec{plain}
	case kind.Bucket:
		withOption.Capacity = 3
	default:
		withOption.Slots = 3
	}
	return []spec.Spec{plain, withOption}
}

func forExamples(t *testing.T, test func(t *testing.T, s spec.Spec, rule sluice.Rule)) {
	t.Helper()
	require.NotEmpty(t, spec.Kinds())
	for _, kind := range spec.Kinds() {
		for _, s := range examples(kind) {
			t.Run(s.Rule().String(), func(t *testing.T) { test(t, s, s.Rule().(sluice.Rule)) })
		}
	}
}

func TestEveryKindRoundTripsThroughItsSpecAndItsText(t *testing.T) {
	forExamples(t, func(t *testing.T, s spec.Spec, rule sluice.Rule) {
		got, ok := spec.AsWritten(rule)
		require.True(t, ok)
		assert.Equal(t, s, got)
		assert.Same(t, s.Kind, spec.KindOf(rule))

		assert.Regexp(t, "^"+s.Kind.Name, rule.String())
		parsed, err := sluice.ParseRule(rule.String())
		require.NoError(t, err)
		assert.Equal(t, rule, parsed)
	})
}

func TestEveryKindsTraitsDescribeWhatItDoes(t *testing.T) {
	forExamples(t, func(t *testing.T, s spec.Spec, rule sluice.Rule) {
		start := time.Unix(0, 0)
		provider, err := s.Kind.New(s, start)
		require.NoError(t, err)
		_, isBucket := step.AlgorithmOf(provider).(step.Bucket)
		assert.Equal(t, isBucket, s.Kind.Bucket, "Bucket")

		now := start
		limiter := sluice.Must(sluice.New(rule, sluice.WithClock(func() time.Time { return now })))
		full, _ := spec.Of(rule)
		assert.Equal(t, limiter.Peek(0).Remaining, full.Capacity, "Capacity")
		assert.Equal(t, !limiter.Take(1).Allowed, full.Blocks(), "Blocks")
		assert.Equal(t, limiter.Peek(0).ResetAfter == 0, s.Kind.Stateless(), "Stateless")
		assert.Equal(t, limiter.Take(1).Delay > 0, s.Kind.Delays, "Delays")

		// A request for one unit waits as long as one for all of them only if they come back together.
		now = start.Add(s.Per / 2)
		limiter.Take(limiter.Peek(0).Remaining)
		d := limiter.Peek(1)
		assert.Equal(t, d.RetryAfter > 0 && d.RetryAfter == d.ResetAfter, s.Kind.ResetsAtOnce, "ResetsAtOnce")
	})
}

func TestNamesAndCodesAreUniqueAndCodesAreThoseOfTheRedisFormat(t *testing.T) {
	page, err := os.ReadFile("../../docs/redis-format.md")
	require.NoError(t, err)
	documented := map[uint8]string{}
	row := regexp.MustCompile(`(?m)^\| kind \|.*`).Find(page)
	for _, match := range regexp.MustCompile(`\b(\d+) (\w+)`).FindAllStringSubmatch(string(row), -1) {
		documented[uint8(sluice.Must(strconv.ParseUint(match[1], 10, 8)))] = match[2]
	}

	names, defined := map[string]bool{}, map[uint8]string{}
	for _, kind := range spec.Kinds() {
		require.NotContains(t, names, kind.Name)
		names[kind.Name] = true
		if !kind.Stateless() {
			require.NotContains(t, defined, kind.Code)
			defined[kind.Code] = reflect.TypeOf(spec.Spec{Kind: kind}.Rule()).Name()
		}
	}
	assert.Equal(t, documented, defined, "the row for kind in docs/redis-format.md")
}

func TestOnlyARuleByValueHasASpec(t *testing.T) {
	for _, rule := range []spec.Rule{nil, sluice.All{sluice.Blocked{}}, &sluice.TokenBucket{}, time.Second} {
		_, ok := spec.Of(rule)
		assert.False(t, ok, "%T", rule)
		assert.Nil(t, spec.KindOf(rule), "%T", rule)
	}
}

func TestANestedAllIsFlattenedClonedAndComparedMemberByMember(t *testing.T) {
	inner := sluice.All{sluice.Blocked{}}
	var nested sluice.Rule = sluice.All{sluice.Unlimited{}, inner}
	members := spec.Members[sluice.All](nested)
	assert.Equal(t, []sluice.Rule{sluice.Unlimited{}, sluice.Blocked{}}, members)
	assert.False(t, spec.Equal[sluice.All](nested, sluice.Rule(sluice.All(members))))

	cloned := spec.Clone[sluice.All](nested)
	assert.True(t, spec.Equal[sluice.All](nested, cloned))
	inner[0] = sluice.Unlimited{}
	assert.False(t, spec.Equal[sluice.All](nested, cloned))
}
