// Package atomic holds the algorithms whose whole state is one 64-bit word: the token bucket and the leaky
// bucket, which are both GCRA (gcra.go), and the fixed window (fixed_window.go). A decision is one
// compare-and-swap, and a refusal writes nothing.
//
// Most programs want package sluice, which adds the clock, keys and waiting. Use this one to keep the
// 8 bytes in a struct of your own. A [Meter] owns no state, so one serves any number of words.
package atomic
