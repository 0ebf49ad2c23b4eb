// Package bench measures Sluice beside mutex baselines and other Go rate limiters.
// Run it with `make bench`; docs/benchmarks.md describes every row.
package bench
