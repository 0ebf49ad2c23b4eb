//go:build linux && !purego && !sluice_noasm

package clock

import (
	"os"
)

// Counter reads the CPU's cycle counter.
func Counter() uint64

// fence returns once every load before it has finished.
func fence()

// Linux keeps tsc as its clock source only while the counter is steady and agrees between cores.
func kernelUsesCounter() bool {
	source, err := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return err == nil && string(source) == "tsc\n"
}
