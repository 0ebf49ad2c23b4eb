package redislimit

import (
	"math"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/redislimit/internal/script"
)

const (
	// defaultFallbackKeys take about 100 MB.
	defaultFallbackKeys = 250_000

	// Each new key has this many others, picked at random, looked at: two to drop if they are idle, which
	// outpaces the new ones, and more at the cap, to evict the one that has used least.
	sweepSamples    = 2
	evictionSamples = 8
)

// fallback is what this machine knows of each key, for the policy FallBack.
type fallback struct {
	maxKeys int

	mu      sync.Mutex
	records map[string]*record
	unsent  map[string]*record // those that may have something for Redis
	queued  int                // calls in all their ledgers
	offset  int64              // the server's clock less the local one, in microseconds
}

type record struct {
	script.Estimate
	ledger
	id     string
	asOf   time.Duration // when the call that the estimate starts from was sent
	resets int
}

func newFallback(maxKeys int, offset int64) *fallback {
	if maxKeys == 0 {
		maxKeys = defaultFallbackKeys
	}
	return &fallback{maxKeys: maxKeys, offset: offset, records: map[string]*record{}, unsent: map[string]*record{}}
}

// withRecord calls change on the record of the call's key, under the lock. It does nothing under another policy.
func (s *store) withRecord(c *call, change func(r *record, now time.Duration)) {
	f := s.fallback
	if f == nil {
		return
	}
	now := s.clock.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.records[c.id]
	if r == nil {
		f.makeRoom(now)
		r = &record{Estimate: script.NewEstimate(c.rule, f.offset), id: strings.Clone(c.id)}
		f.records[r.id] = r
	}
	if change(r, now); r.hasUnsent() {
		f.unsent[r.id] = r
	}
}

// withEstimate is withRecord, with the estimate brought up to date.
func (s *store) withEstimate(c *call, change func(r *record, now time.Duration)) {
	s.withRecord(c, func(r *record, now time.Duration) {
		r.Advance(c.rule, int64(s.Machines()), now)
		change(r, now)
	})
}

// hear notes Redis's reply to a call, unless that to a later call has come first.
func (s *store) hear(c *call, reply script.Reply) {
	s.withRecord(c, func(r *record, now time.Duration) {
		switch {
		case c.sentAt < r.asOf:
		case c.late:
			r.HearLate(c.rule, reply, c.N, now)
			r.asOf = c.sentAt
		default:
			r.Hear(c.rule, reply, c.N, now)
			r.asOf, r.charged, s.fallback.offset = c.sentAt, 0, r.Offset()
		}
	})
}

func (f *fallback) makeRoom(now time.Duration) {
	samples, leastUsed, mostLeft := sweepSamples, (*record)(nil), math.Inf(-1)
	if len(f.records) >= f.maxKeys {
		samples = evictionSamples
	}
	for _, r := range f.records { // A map's order is random.
		if left, idle := r.Left(now); idle && !r.hasUnsent() && r.awaited == 0 {
			f.drop(r)
		} else if left > mostLeft {
			leastUsed, mostLeft = r, left
		}
		if samples--; samples == 0 {
			break
		}
	}
	if len(f.records) >= f.maxKeys {
		f.drop(leastUsed)
	}
}

func (f *fallback) drop(r *record) {
	f.queued -= len(r.queue)
	r.queue = nil
	delete(f.records, r.id)
	delete(f.unsent, r.id)
}
