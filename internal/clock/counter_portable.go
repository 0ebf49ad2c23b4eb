//go:build !amd64 || !linux || purego || sluice_noasm

package clock

// Counter stands in for the cycle counter. This build never calibrates, so [Scale] always fails.
func Counter() uint64 { return 0 }

func fence() {}

func kernelUsesCounter() bool { return false }
