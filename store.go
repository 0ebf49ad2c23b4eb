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

// Undo gives back the part of one charge that still counts. Unlike Refund, it takes nothing from a later
// window, and does not return units that a bucket has already regained. Call it at most once.
type Undo func(ctx context.Context) error

// Undoer is a [Store] that can take back one particular charge, as all of this module's stores can.
// A Store that wraps another keeps the ability by calling [TakeWithUndo] on the inner one.
type Undoer interface {
	Store

	// TakeWithUndo is Take. The Undo is not nil if the request was allowed.
	TakeWithUndo(ctx context.Context, key string, n int64) (Decision, Undo, error)
}

// TakeWithUndo takes n from key, and if that is allowed returns the way to take it back. On a
// store that is not an [Undoer], that is Refund.
func TakeWithUndo(ctx context.Context, store Store, key string, n int64) (Decision, Undo, error) {
	if undoer, ok := store.(Undoer); ok {
		return undoer.TakeWithUndo(ctx, key, n)
	}
	decision, err := store.Take(ctx, key, n)
	if err != nil || !decision.Allowed {
		return decision, nil, err
	}
	return decision, func(ctx context.Context) error { return store.Refund(ctx, key, n) }, nil
}
