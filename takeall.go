package sluice

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/step"
)

// Claim is a cost of N units on one key of one store.
type Claim struct {
	Store Store
	Key   string
	N     int64
}

// TakeAll takes every claim or none. The Decision is that of the tightest claim, as for [All], with
// the least Remaining and the longest Delay and ResetAfter of them all.
//
// It peeks before it takes, so a refused caller does not touch the quota that it shares with others.
// If a race or an error stops it midway, it undoes the claims that it took.
func TakeAll(ctx context.Context, claims ...Claim) (Decision, error) {
	var few [4]Undo
	decision, _, err := takeAll(ctx, claims, few[:0], false)
	return decision, err
}

// TakeAllWithUndo is [TakeAll]. If the claims are allowed, the Undo takes them all back, even after its
// context is cancelled.
func TakeAllWithUndo(ctx context.Context, claims ...Claim) (Decision, Undo, error) {
	decision, undos, err := takeAll(ctx, claims, make([]Undo, 0, len(claims)), true)
	if !decision.Allowed {
		return decision, nil, err
	}
	return decision, func(ctx context.Context) error { return undoAll(ctx, undos) }, nil
}

// takeAll appends the claims' Undos to undos. An Undo allocates, so the last claim gets one only if undoable.
func takeAll(ctx context.Context, claims []Claim, undos []Undo, undoable bool) (Decision, []Undo, error) {
	if len(claims) == 0 {
		return Decision{Allowed: true, Remaining: math.MaxInt64, Rule: Unlimited{}}, undos, nil
	}
	var fewPeeked, fewTaken [4]Decision
	peeked, err := peekAll(ctx, claims, fewPeeked[:0])
	if err != nil {
		return Decision{}, nil, err
	}

	// The tightest claim goes first. If it is going to refuse, no other is charged, and its store still
	// sees a real refusal, which it may count or cache.
	taken, first := append(fewTaken[:0], peeked...), tallyOf(peeked).Tightest
	for offset := range claims {
		i := (first + offset) % len(claims)
		var undo Undo
		if claim := claims[i]; undoable || offset < len(claims)-1 {
			taken[i], undo, err = TakeWithUndo(ctx, claim.Store, claim.Key, claim.N)
		} else {
			taken[i], err = claim.Store.Take(ctx, claim.Key, claim.N)
		}
		if err != nil {
			if undoErr := undoAll(ctx, undos); undoErr != nil {
				err = errors.Join(err, undoErr)
			}
			return Decision{}, nil, err
		}
		if !taken[i].Allowed {
			// The refusal stands even if an undo fails: a charge that is left behind only admits less.
			_ = undoAll(ctx, undos)
			peeked[i] = taken[i]
			return combine(peeked), nil, nil
		}
		undos = append(undos, undo)
	}
	return combine(taken), undos, nil
}

// peekAll appends a Decision for each claim. A single claim needs no peek, and gets a placeholder.
func peekAll(ctx context.Context, claims []Claim, peeked []Decision) ([]Decision, error) {
	if i := slices.IndexFunc(claims, func(c Claim) bool { return c.Store == nil }); i >= 0 {
		return nil, fmt.Errorf("sluice: TakeAll: claim %d has a nil Store", i)
	}
	if len(claims) == 1 {
		return append(peeked, Decision{}), nil
	}
	for _, claim := range claims {
		decision, err := claim.Store.Peek(ctx, claim.Key, claim.N)
		if err != nil {
			return nil, err
		}
		peeked = append(peeked, decision)
	}
	return peeked, nil
}

// undoAll outlives ctx, since its end may be the very reason to undo.
func undoAll(ctx context.Context, undos []Undo) (err error) {
	for _, undo := range undos {
		err = errors.Join(err, undo(context.WithoutCancel(ctx)))
	}
	return err
}

func tallyOf(decisions []Decision) (t step.Tally) {
	for i := range decisions {
		d := &decisions[i]
		t.Add(i, !d.Allowed, d.Remaining, max(d.Delay, d.RetryAfter), d.ResetAfter)
	}
	return t
}

func combine(decisions []Decision) Decision {
	t := tallyOf(decisions)
	whole := Decision{Allowed: !t.Refused, Remaining: t.Remaining, ResetAfter: t.ResetAfter, Rule: decisions[t.Tightest].Rule}
	if t.Refused {
		whole.RetryAfter = t.Wait
	} else {
		whole.Delay = t.Wait
	}
	return whole
}
