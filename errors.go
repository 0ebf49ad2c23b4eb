package sluice

import (
	"github.com/sluice/sluice/internal/engine/wait"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/spec"
)

// Match these with [errors.Is].
var (
	// ErrInvalidRule is wrapped by every error about a rule. The text names the field and its bound.
	ErrInvalidRule = spec.ErrInvalidRule

	// ErrNeverFits is returned by WaitN for a request that the rule can never pass.
	ErrNeverFits = wait.ErrNeverFits

	// ErrWouldMissDeadline is returned by WaitN as soon as it is certain that the request cannot pass
	// before the context's deadline.
	ErrWouldMissDeadline = wait.ErrWouldMissDeadline

	// ErrTooManyKeys is returned by a [Registry] for a new key when it is at its cap, and none of a sample of its
	// keys is idle or may be evicted. A key may not be evicted if it is Blocked or Unlimited for now and still holds
	// an earlier rule's charges, or if 256 other rules are already being evicted under, as happens when most keys
	// have a rule of their own.
	ErrTooManyKeys = registry.ErrTooManyKeys
)

// Must returns v, and panics if err is not nil. It is for rules that are written in the source.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
