//go:build !amd64 || !linux || purego || sluice_noasm

package clock

const hasCounter = false

// Counter stands in for the cycle counter. No line is ever drawn in this build, so [Scale] always fails.
func Counter() uint64 { return 0 }

func fence() {}

func counterIsSafe() bool { return false }
