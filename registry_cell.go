package sluice

import (
	"time"

	"github.com/sluice/sluice/internal/word"
)

// keyCell is a Registry key's cell with its first row, and its state if that is small. With a short key
// it fills one pair of cache lines, so each pointer that a call follows is to memory that the CPU is
// already fetching.
type keyCell struct {
	state [1]word.Word

	expires   word.Word // when to ask for the rule again
	keepUntil word.Word // a TTL after the last lookup, whatever came of it: the rule is the next one's fallback

	cell
	first row
}

// start sets up a zero cell that nobody else can reach yet, and returns its row.
func (c *keyCell) start(p *plan, expires, keepUntil time.Duration) *row {
	r := &c.first
	if p.words <= len(c.state) {
		r.state = c.state[:]
	} else {
		// A row of its own, so that the cell does not keep a large state after it is replaced.
		r = &row{state: make([]word.Word, p.words)}
	}
	r.plan, r.home = p, &c.cell
	c.expires.Init(uint64(expires))
	c.keepUntil.Init(uint64(keepUntil))
	c.row.Store(r)
	return r
}

// current loads the time first. A new rule is published before its time, so the two never pair an old
// rule with a new time.
func (c *keyCell) current() (expires time.Duration, r *row) {
	expires = time.Duration(c.expires.Load())
	return expires, c.load()
}
