package engine

import (
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/word"
)

// maxVoids bounds each of the two generations that Voids remembers.
const maxVoids = 1 << 15

// Voids records which keys' receipts have become void, as after a Reset. A state does not show that: a
// receipt from before would give back units that others have been charged since.
//
// Each void gets the next number, and a receipt is stamped with the latest number at its charge. Only the
// recent voids are remembered, and a receipt older than those counts as void. The zero value is ready for use.
type Voids struct {
	inUse  atomic.Bool // a stamp has been given out
	count  atomic.Uint64
	resets atomic.Int64 // under way

	mu            sync.Mutex
	resetting     map[ID]int // the resets under way, but for any that began before the first stamp
	listed        int64      // the sum of resetting
	recent, older map[ID]uint64
	recentFrom    uint64 // the count when recent was started
	olderFrom     uint64
}

// Stamp returns the stamp for a charge that is about to be made.
func (v *Voids) Stamp() uint64 {
	word.Yield()
	if !v.inUse.Load() {
		v.inUse.Store(true)
	}
	return v.count.Load()
}

// InUse reports whether there may be receipts.
func (v *Voids) InUse() bool { return v.inUse.Load() }

// Void voids the key's receipts so far.
func (v *Voids) Void(id ID) {
	word.Yield()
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

// Around calls reset, and voids the key's receipts up to its end. No receipt of the key is valid meanwhile, since one
// from just before the state is replaced could otherwise be settled just after.
func (v *Voids) Around(id ID, reset func()) {
	if v.inUse.Load() {
		v.list(id, 1)
		defer v.list(id, -1)
	} else {
		v.suspend()
		defer v.resume()
	}
	reset()
	v.Void(id)
}

// suspend makes every receipt invalid until resume, as a reset of an unknown key does. It takes no lock.
func (v *Voids) suspend() { v.resets.Add(1) }
func (v *Voids) resume()  { v.resets.Add(-1) }

func (v *Voids) list(id ID, change int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.resetting == nil {
		v.resetting = map[ID]int{}
	}
	if v.resetting[id] += change; v.resetting[id] == 0 {
		delete(v.resetting, id)
	}
	v.listed += int64(change)
	v.resets.Add(int64(change))
}

// Valid reports whether a receipt with this stamp has not been voided.
func (v *Voids) Valid(id ID, stamp uint64) bool {
	word.Yield()
	// A reset raises the count before it stops being under way, so these loads are in the opposite order.
	if v.resets.Load() == 0 && v.count.Load() == stamp {
		return true
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	mayBeResetting := v.resetting[id] > 0 || v.resets.Load() > v.listed
	return !mayBeResetting && max(v.olderFrom, v.older[id], v.recent[id]) <= stamp
}
