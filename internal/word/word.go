// Package word is the atomic 64-bit integer that all limiter state is made of. Every atomic operation on
// state goes through it, so that a test build can choose how goroutines interleave.
package word

import (
	"math"
	"runtime"
	"sync/atomic"
)

// Moved is a forwarding marker: it replaces the first word of a state that has been copied elsewhere. No
// algorithm produces the value, so a compare-and-swap that races with a move fails, and its caller looks
// the state up again.
const Moved uint64 = math.MaxUint64

// Word is an atomic uint64 whose zero value is ready for use. It must not be copied.
type Word struct {
	_     [0]atomic.Uint64 // for its alignment on 32-bit machines
	value uint64
}

// Load returns the value.
func (w *Word) Load() uint64 {
	Yield()
	return atomic.LoadUint64(&w.value)
}

// Store sets the value.
func (w *Word) Store(value uint64) {
	Yield()
	atomic.StoreUint64(&w.value, value)
}

// Swap sets the value and returns the one before.
func (w *Word) Swap(value uint64) uint64 {
	Yield()
	return atomic.SwapUint64(&w.value, value)
}

// CompareAndSwap sets the value to next if it is seen, and reports whether it was.
func (w *Word) CompareAndSwap(seen, next uint64) bool {
	Yield()
	return atomic.CompareAndSwapUint64(&w.value, seen, next)
}

// Or sets some bits.
func (w *Word) Or(bits uint64) {
	Yield()
	atomic.OrUint64(&w.value, bits)
}

// StoreMax sets the word to value if that is higher.
func (w *Word) StoreMax(value uint64) {
	for {
		if seen := w.Load(); seen >= value || w.CompareAndSwap(seen, value) {
			return
		}
	}
}

// StoreLocked sets a word that a seqlock guards, while the caller holds that lock. A reader may load the word meanwhile,
// and must discard it when the seqlock's version has changed.
//
// On amd64, where stores become visible in order, it is a plain store, which costs a twentieth of an atomic one. That race
// is deliberate, so it is hidden from the race detector. Elsewhere a plain store could become visible before the lock.
//
//go:norace
func (w *Word) StoreLocked(value uint64) {
	if runtime.GOARCH != "amd64" {
		w.Store(value)
		return
	}
	Yield()
	w.value = value
}

// Init sets a word that no other goroutine can reach yet, without the cost of an atomic store.
func (w *Word) Init(value uint64) { w.value = value }

// Copy copies src, first word first, into words that no other goroutine can reach yet.
func Copy(dst, src []Word) {
	for i := range src {
		dst[i].value = atomic.LoadUint64(&src[i].value)
	}
}

// Move marks src as [Moved] and copies the state that it held into dst, as [Copy] does.
func Move(dst, src []Word) {
	dst[0].value = src[0].Swap(Moved)
	Copy(dst[1:], src[1:])
}
