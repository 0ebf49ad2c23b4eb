//go:build !amd64 || !linux || purego || sluice_noasm

package clock

// Counter stands in for the cycle counter, which no clock of this build is [Clock.Counted] to read.
func Counter() uint64 { return 0 }

func fence() {}

func counterIsSafe() bool { return false }
