package bench

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"

	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

// A keyShape turns distinct numbers into distinct keys.
type keyShape struct {
	name string
	key  func(i int) string
}

var (
	shortKeys = keyShape{"ipv4", func(i int) string { return address(i).String() }}
	longKeys  = paddedKeys(64)
)

func paddedKeys(length int) keyShape {
	padding := strings.Repeat("k", length-8)
	return keyShape{fmt.Sprintf("%d-bytes", length), func(i int) string {
		return padding + hex.EncodeToString(address(i).AsSlice())
	}}
}

// scatter multiplies by an odd number, which keeps distinct numbers distinct.
func scatter(i int) uint32 { return uint32(i) * 2654435761 }

func address(i int) netip.Addr {
	var octets [4]byte
	binary.BigEndian.PutUint32(octets[:], scatter(i))
	return netip.AddrFrom4(octets)
}

// A distribution draws key numbers below a count.
type distribution struct {
	name   string
	drawer func(random *rand.Rand, keys int) func() int
}

var (
	uniform = distribution{"uniform", func(random *rand.Rand, keys int) func() int {
		return func() int { return random.IntN(keys) }
	}}
	zipf = distribution{"zipf", func(random *rand.Rand, keys int) func() int {
		ranks := rand.NewZipf(random, 1.1, 1, uint64(keys-1))
		return func() int { return int(ranks.Uint64()) }
	}}
)

// draw returns a seeded sequence of requests. It is long enough that most keys are in it.
func (d distribution) draw(shape keyShape, keys int) []string {
	next := d.drawer(rand.New(rand.NewPCG(1, 2)), keys)
	return requests(max(2*keys, 8192), func(int) string { return shape.key(next()) })
}

// requests lays keys end to end in memory. A service has just read its key from the network, so
// fetching it costs no cache miss. Nor does it share its bytes with the string that a map holds,
// which would make comparing the two faster.
func requests(count int, key func(i int) string) []string {
	var text strings.Builder
	ends := make([]int, count)
	for i := range ends {
		text.WriteString(key(i))
		ends[i] = text.Len()
	}
	keys, start := make([]string, count), 0
	for i, end := range ends {
		keys[i], start = text.String()[start:end], end
	}
	return keys
}

// cycle returns a loop that goes through the keys repeatedly.
func cycle[K any](keys []K, ask func(keys []K) (admitted int)) harness.Loop {
	return func(first, n int) (admitted int) {
		for at := uint(first) % uint(len(keys)); n > 0; at = 0 {
			run := keys[at:][:min(n, len(keys[at:]))]
			admitted += ask(run)
			n -= len(run)
		}
		return admitted
	}
}
