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

// Result is what became of one claim of [TakeEach].
type Result struct {
	// Decision is the claim's own. If another claim was refused, it is what Peek said.
	Decision Decision

	// Receipt is zero unless all the claims were allowed.
	Receipt Receipt
}

// TakeAll takes every claim or none. The Decision is that of the tightest claim, as for [All], with
// the least Remaining and the longest Delay and ResetAfter of them all.
//
// It peeks before it takes, so a refused caller does not touch the quota that it shares with others.
// If a race or an error stops it midway, it gives back the claims that it took.
func TakeAll(ctx context.Context, claims ...Claim) (Decision, error) {
	if len(claims) == 1 && claims[0].Store != nil {
		return claims[0].Store.Take(ctx, claims[0].Key, claims[0].N)
	}
	var few [4]Result
	return TakeEach(ctx, claims, slices.Grow(few[:0], len(claims))[:len(claims)])
}

// TakeEach is [TakeAll], and also sets results[i] to the Decision and the Receipt of claims[i]. The two slices
// must have the same length. After an error the results mean nothing.
func TakeEach(ctx context.Context, claims []Claim, results []Result) (Decision, error) {
	if len(results) != len(claims) {
		return Decision{}, fmt.Errorf("sluice: TakeEach: there are %d claims, and room for %d results", len(claims), len(results))
	}
	if len(claims) == 0 {
		return Decision{Allowed: true, Remaining: math.MaxInt64, Rule: Unlimited{}}, nil
	}
	var few [4]Decision
	peeked, err := peekAll(ctx, claims, few[:0])
	if err != nil {
		return Decision{}, err
	}
	for i := range results {
		results[i] = Result{Decision: peeked[i]}
	}

	// The tightest claim goes first. If it is going to refuse, no other is charged, and its store still
	// sees a real refusal, which it may count or cache.
	first := tallyOf(results).Tightest
	for offset := range claims {
		i := (first + offset) % len(claims)
		claim, result := &claims[i], &results[i]
		if result.Decision, result.Receipt, err = TakeWithReceipt(ctx, claim.Store, claim.Key, claim.N); err == nil && result.Decision.Allowed {
			continue
		}
		peeked[i] = result.Decision
		var undoErr error
		for j := range results {
			undoErr = errors.Join(undoErr, results[j].Receipt.Settle(ctx, 0))
			results[j] = Result{Decision: peeked[j]}
		}
		// A refusal stands even if giving back fails: a charge that is left behind only admits less.
		if err != nil && undoErr != nil {
			err = errors.Join(err, undoErr)
		}
		if err != nil {
			return Decision{}, err
		}
		break
	}
	return combine(results), nil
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

func tallyOf(results []Result) (t step.Tally) {
	for i := range results {
		d := &results[i].Decision
		t.Add(i, !d.Allowed, d.Remaining, max(d.Delay, d.RetryAfter), d.ResetAfter, d.MoreAfter)
	}
	return t
}

func combine(results []Result) Decision {
	t := tallyOf(results)
	whole := Decision{
		Allowed: !t.Refused, Remaining: t.Remaining, ResetAfter: t.ResetAfter, MoreAfter: t.MoreAfter, Rule: results[t.Tightest].Decision.Rule,
	}
	for i := range results {
		whole.Degraded = whole.Degraded || results[i].Decision.Degraded
	}
	if t.Refused {
		whole.RetryAfter = t.Wait
	} else {
		whole.Delay = t.Wait
	}
	return whole
}
