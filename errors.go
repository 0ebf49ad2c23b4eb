package sluice

import "errors"

// Match these with [errors.Is].
var (
	// ErrInvalidRule is wrapped by every error about a rule. The text names the field and its bound.
	ErrInvalidRule = errors.New("sluice: invalid rule")

	// ErrNeverFits is returned by WaitN for a request that the rule can never pass.
	ErrNeverFits = errors.New("sluice: the request can never fit the rule")

	// ErrWouldMissDeadline is returned by WaitN, without waiting, when the request could not pass
	// before the context's deadline.
	ErrWouldMissDeadline = errors.New("sluice: the wait would outlast the context's deadline")

	// ErrTooManyKeys is returned by a [Registry] for a new key when it is full of keys that owe.
	ErrTooManyKeys = errors.New("sluice: too many keys")
)

// Must returns v, and panics if err is not nil. It is for rules that are written in the source.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
