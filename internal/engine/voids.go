package engine

import (
	"sync"
	"sync/atomic"
)

// maxVoids bounds each of the two generations that Voids remembers.
const maxVoids = 1 << 15

// Voids records which keys' receipts have become void, as after a Reset. A state does not show that: a
// receipt from before would give back units that others have been charged since.
//
// Each void gets the next number, and a receipt is stamped with the latest number at its charge. Only the
// recent voids are remembered, and a receipt older than those counts as void. The zero value is ready for use.
type Voids struct {
	inUse atomic.Bool // a stamp has been given out
	count atomic.Uint64

	mu            sync.Mutex
	recent, older map[ID]uint64
	recentFrom    uint64 // the count when recent was started
	olderFrom     uint64
}

// Stamp returns the stamp for a charge that is about to be made.
func (v *Voids) Stamp() uint64 {
	if !v.inUse.Load() {
		v.inUse.Store(true)
	}
	return v.count.Load()
}

// InUse reports whether there may be receipts.
func (v *Voids) InUse() bool { return v.inUse.Load() }

// Void voids the key's receipts so far.
func (v *Voids) Void(id ID) {
	if !v.inUse.Load() {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.recent == nil || len(v.recent) == maxVoids {
		v.older, v.olderFrom = v.recent, v.recentFrom
		v.recent, v.recentFrom = map[ID]uint64{}, v.count.Load()
	}
	v.recent[id] = v.count.Add(1)
}

// Around voids the key's receipts both before and after reset. The first stops a Settle that runs during the
// reset; the second covers a charge that was made during it.
func (v *Voids) Around(id ID, reset func()) {
	v.Void(id)
	reset()
	v.Void(id)
}

// Valid reports whether a receipt with this stamp has not been voided.
func (v *Voids) Valid(id ID, stamp uint64) bool {
	if v.count.Load() == stamp {
		return true
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return max(v.olderFrom, v.older[id], v.recent[id]) <= stamp
}
