// Package soak runs the stores in memory under load for a long time, on the real clock. Run it with `make soak`.
package soak
