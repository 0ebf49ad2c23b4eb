package redislimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func TestOnlyAnAddressStandsInAKeysName(t *testing.T) {
	server := redistest.Start(t)
	l := machine(t, server, slow(5))
	for _, key := range []string{"sk_live_1", "192.0.2.1", "2001:db8::/64"} {
		take(t, l, key, 1)
	}
	assert.ElementsMatch(t, []string{
		"sluice:test:#mSYhyxV5Xz4X5-Y3qtZO8srPhHEJEQTAFT6YNVxSAmE{8u6}", "sluice:test:192.0.2.1", "sluice:test:2001:db8::/64",
	}, server.Texts("KEYS", "*"))
}

// test/released has values that the released version wrote. Here the point is the names, in a cluster too.
func TestAKeyMovesFromItsReleasedName(t *testing.T) {
	t.Parallel()
	for _, nodes := range [][]*redistest.Server{{redistest.Start(t)}, redistest.StartCluster(t)} {
		for _, rule := range conformance.EachKind(100, 366*day) {
			name := freshName()
			l := open(t, nodes[0].URL(), name, rule, strict()...)
			// useUnderOldName returns whether the key is still stored under that name.
			useUnderOldName := func(key string) (remains func() bool) {
				old := "sluice:" + name + ":" + key
				node := nodes[0]
				for i := 1; !node.Accepts("EXISTS", old); i++ {
					node = nodes[i]
				}
				require.Equal(t, 60, passes(t, l, key, 60))
				node.Do("RENAME", redislimit.RedisKey(name, key), old)
				return func() bool { return node.Int("EXISTS", old) == 1 }
			}

			remains := useUnderOldName("sk_live_1")
			assert.EqualValues(t, 39, take(t, l, "sk_live_1", 1).Remaining, rule)
			assert.False(t, remains(), rule)

			remains = useUnderOldName("sk_live_2")
			require.NoError(t, l.Reset(t.Context(), "sk_live_2"))
			assert.False(t, remains(), rule)
		}
	}
}

func TestALiveKeyKeepsItsSlotsUnderTheDefault(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	take(t, machine(t, server, sluice.SlidingWindow{Limit: 10, Per: time.Minute, Slots: 10}, option), "k", 4)

	l := machine(t, server, sluice.SlidingWindow{Limit: 10, Per: time.Minute}, option)
	assert.Equal(t, 66*time.Second, take(t, l, "k", 1).ResetAfter)
	assert.Equal(t, 61*time.Second, take(t, l, "new", 1).ResetAfter)
	clock.Advance(66 * time.Second)
	assert.Equal(t, 61*time.Second, take(t, l, "k", 1).ResetAfter, "an idle key takes the default")
}

func TestChargesKeepTheirTimesThroughManyChangesOfRule(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	rules := []sluice.Rule{
		sluice.SlidingWindow{Limit: 1000, Per: time.Minute, Slots: 7}, sluice.SlidingWindow{Limit: 1000, Per: time.Minute, Slots: 11},
	}
	l := machine(t, server, rules[0], option)
	take(t, l, "k", 900)
	clock.Advance(20 * time.Second)
	for i := range 40 {
		require.NoError(t, l.SetRule(rules[(i+1)%2]))
		take(t, l, "k", 1)
	}
	assert.Equal(t, (time.Minute+time.Minute/7-20*time.Second).Truncate(time.Microsecond)+time.Microsecond, peek(t, l, "k", 500).RetryAfter)
}
