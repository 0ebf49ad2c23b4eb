package harness

import "runtime"

// LiveHeap returns the bytes that survive a collection.
func LiveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
