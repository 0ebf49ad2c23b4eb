package sluice

import (
	"context"
	"errors"
	"fmt"
	"math"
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
	for i, claim := range claims {
		if claim.Store == nil {
			return Decision{}, fmt.Errorf("sluice: TakeAll: claim %d has a nil Store", i)
		}
	}
	switch len(claims) {
	case 0:
		return Decision{Allowed: true, Remaining: math.MaxInt64, Rule: Unlimited{}}, nil
	case 1:
		return claims[0].Store.Take(ctx, claims[0].Key, claims[0].N)
	}

	var few [4]Decision
	decisions := few[:0]
	for _, claim := range claims {
		decision, err := claim.Store.Peek(ctx, claim.Key, claim.N)
		if err != nil {
			return Decision{}, err
		}
		decisions = append(decisions, decision)
	}
	return takePeeked(ctx, claims, decisions)
}

// takePeeked starts with the tightest claim. If that one is going to refuse, no other is charged,
// and its store still sees a real refusal, which it may count or remember.
func takePeeked(ctx context.Context, claims []Claim, peeked []Decision) (Decision, error) {
	var fewUndos [4]Undo
	var fewTaken [4]Decision
	undos, taken := fewUndos[:0], append(fewTaken[:0], peeked...)
	first := tallyOf(peeked).tightest
	for offset := range claims {
		i := (first + offset) % len(claims)
		var undo Undo
		var err error
		// Nothing comes after the last claim, so it is never undone.
		if claim := claims[i]; offset < len(claims)-1 {
			taken[i], undo, err = TakeWithUndo(ctx, claim.Store, claim.Key, claim.N)
		} else {
			taken[i], err = claim.Store.Take(ctx, claim.Key, claim.N)
		}
		if err != nil {
			return Decision{}, errors.Join(err, undoAll(ctx, undos))
		}
		if !taken[i].Allowed {
			// The refusal stands even if an undo fails: the charge left behind errs on the safe side.
			_ = undoAll(ctx, undos)
			peeked[i] = taken[i]
			return combine(peeked), nil
		}
		undos = append(undos, undo)
	}
	return combine(taken), nil
}

// undoAll outlives ctx, since its end may be the very reason to undo.
func undoAll(ctx context.Context, undos []Undo) (err error) {
	for _, undo := range undos {
		err = errors.Join(err, undo(context.WithoutCancel(ctx)))
	}
	return err
}

func tallyOf(decisions []Decision) (t tally) {
	for i := range decisions {
		d := &decisions[i]
		t.add(i, !d.Allowed, d.Remaining, max(d.Delay, d.RetryAfter), d.ResetAfter)
	}
	return t
}

func combine(decisions []Decision) (whole Decision) {
	t := tallyOf(decisions)
	whole.set(decisions[t.tightest].Rule, t.outcome(), t.remaining, t.wait, t.resetAfter)
	return whole
}
