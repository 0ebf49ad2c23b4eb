//go:build !sluice_sched

package word

// Yield marks an atomic step. It compiles to nothing without the build tag sluice_sched.
func Yield() {}
