package sluice

import (
	"strings"
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/word"
)

// keyCell is a Registry key's cell with its first row, and its state and text if they are small. It fills
// one pair of cache lines, so each pointer that a call follows is to memory that the CPU is already fetching.
type keyCell struct {
	text  [24]byte
	state [1]word.Word

	expires    word.Word // when to ask for the rule again
	spareUntil word.Word // keeps sweeps off a key that is in use while its rule cannot be looked up

	cell
	first row
}

// newKeyCell returns the cell of a new key, and a copy of the key that keeps no buffer of the caller's.
func newKeyCell(key string, p *plan, expires time.Duration) (c *keyCell, ownKey string) {
	c = new(keyCell)
	r := &c.first
	if p.words <= len(c.state) {
		r.state = c.state[:]
	} else {
		// A row of its own, so that the cell does not keep a large state after it is replaced.
		r = &row{state: make([]word.Word, p.words)}
	}
	r.plan, r.home = p, &c.cell
	c.expires.Init(uint64(expires))
	c.row.Store(r)
	if len(key) > len(c.text) {
		return c, strings.Clone(key)
	}
	return c, unsafe.String(&c.text[0], copy(c.text[:], key))
}

// current loads the time first. A new rule is published before its time, so the two never pair an old
// rule with a new time.
func (c *keyCell) current() (expires time.Duration, r *row) {
	expires = time.Duration(c.expires.Load())
	return expires, c.load()
}
