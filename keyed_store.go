package sluice

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/step"
)

// AsStore returns k as a [Store], for middleware. Only its WaitN looks at the context or fails.
// The Store is an [Undoer], and has the methods Len and Stats.
func AsStore(k *Keyed[string]) Store {
	if k == nil {
		return nil
	}
	return keyedStore{k}
}

type keyedStore struct{ *Keyed[string] }

func (s keyedStore) Take(_ context.Context, key string, n int64) (d Decision, _ error) {
	d.set(s.rows.judge(s.hasher.Hash(key), n, step.Take))
	return d, nil
}

func (s keyedStore) Peek(_ context.Context, key string, n int64) (d Decision, _ error) {
	d.set(s.rows.judge(s.hasher.Hash(key), n, step.Peek))
	return d, nil
}

func (s keyedStore) Charge(_ context.Context, key string, n int64) (time.Duration, error) {
	return s.Keyed.Charge(key, n), nil
}

func (s keyedStore) Refund(_ context.Context, key string, n int64) error {
	s.Keyed.Refund(key, n)
	return nil
}

func (s keyedStore) Reset(_ context.Context, key string) error {
	s.Keyed.Reset(key)
	return nil
}

func (s keyedStore) TakeWithUndo(_ context.Context, key string, n int64) (d Decision, _ Undo, _ error) {
	var taken receipt
	hash := s.hasher.Hash(key)
	d.set(s.rows.judgeFully(hash, n, step.Take, &taken))
	if !d.Allowed {
		return d, nil, nil
	}
	kept := taken.stub()
	return d, func(context.Context) error {
		if r, held := s.rows.look(hash); held {
			undo(r, n, kept)
			s.rows.waiters.Find(hash).Kick()
		}
		return nil
	}, nil
}
