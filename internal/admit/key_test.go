package admit_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/addrkey"
	"github.com/sluice/sluice/internal/admit"
)

type pair [2]string

var (
	byFirst  = admit.ByValue(func(p pair) string { return p[0] })
	bySecond = admit.ByValue(func(p pair) string { return p[1] })
	byBoth   = admit.Join([]admit.Key[pair]{byFirst, bySecond})
)

func TestALongValueIsDigested(t *testing.T) {
	longest := strings.Repeat("k", 1024)
	assert.Equal(t, longest, byFirst(pair{longest}, ""))

	huge := strings.Repeat("k", 1<<20)
	key := byFirst(pair{huge + "1"}, "")
	assert.Len(t, key, 66)
	assert.NotEqual(t, key, byFirst(pair{huge + "2"}, ""))
	_, ok := admit.Value(key)
	assert.False(t, ok)
}

func FuzzKeySpacesDoNotOverlap(f *testing.F) {
	const client = "192.0.2.1"
	f.Add("aa", "b", "a", "ab")
	f.Add("a:", "b", "a", ":b")
	f.Add("a~1:b", "c", "a", "b~1:c")
	f.Add(client, "", "~="+client, client)
	f.Add("~global", "x", "~1:a~1:b", "x")
	f.Add("~1:a~1:b", "", "a", "b")
	f.Add("2001:db8::/64", "", addrkey.Unknown, "")
	f.Fuzz(func(t *testing.T, a, b, c, d string) {
		one, other := pair{a, b}, pair{c, d}
		key := byFirst(one, client)
		require.Equal(t, a == "", addrkey.IsKey(key))
		require.Equal(t, a == c, key == byFirst(other, client))
		require.Equal(t, one == other, byBoth(one, client) == byBoth(other, client))
		require.NotEqual(t, key, byBoth(other, client))
		require.NotEqual(t, key, admit.Global(one, client))

		value, ok := admit.Value(key)
		require.Equal(t, a != "" && len(a) <= 1024, ok)
		if ok {
			require.Equal(t, a, value)
		}
	})
}
