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

	// ErrTooManyKeys is returned by a [Registry] for a new key when it is at its key limit, no key is idle, and
	// nearly every key has a rule of its own, so that evicting one would free no memory.
	ErrTooManyKeys = registry.ErrTooManyKeys
)

// Must returns v, and panics if err is not nil. It is for rules that are written in the source.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
