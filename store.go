package sluice

import (
	"context"
	"time"
)

// Store is a limit for each key, wherever it is kept. Middleware and service code take a Store, so
// that memory and Redis swap freely. The verbs are those of [Limiter].
//
// An error means that there is no decision. If the context has ended, Take, Peek and WaitN return its error
// and charge nothing. Charge, Refund and Reset record what has already happened, so they go through all the
// same: a client cannot avoid a charge by hanging up.
type Store interface {
	Take(ctx context.Context, key string, n int64) (Decision, error)
	Peek(ctx context.Context, key string, n int64) (Decision, error)
	WaitN(ctx context.Context, key string, n int64) error
	Charge(ctx context.Context, key string, n int64) (time.Duration, error)
	Refund(ctx context.Context, key string, n int64) error
	Reset(ctx context.Context, key string) error
}
