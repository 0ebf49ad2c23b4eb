//go:build sluice_sched

package word

import "sync/atomic"

var hook atomic.Pointer[func()]

// SetHook has f called before every atomic step, by the goroutine about to take it. Nil removes it.
func SetHook(f func()) { hook.Store(&f) }

// Yield marks an atomic step.
func Yield() {
	if f := hook.Load(); f != nil && *f != nil {
		(*f)()
	}
}
