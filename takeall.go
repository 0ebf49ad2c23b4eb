package sluice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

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
//
// If a store [IsRemote], the peeks are made at the same time, and then the takes. So any number of claims takes
// two round trips.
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
	if i := slices.IndexFunc(claims, func(c Claim) bool { return c.Store == nil }); i >= 0 {
		return Decision{}, fmt.Errorf("sluice: TakeAll: claim %d has a nil Store", i)
	}
	clear(results)
	together := len(claims) > 1 && slices.ContainsFunc(claims, func(c Claim) bool { return IsRemote(c.Store) })
	if len(claims) > 1 { // A single claim needs no peek.
		if err := forClaims(ctx, claims, results, 0, len(claims), together, peekClaim); err != nil {
			return Decision{}, err
		}
	}
	var few [4]Decision
	peeked := few[:0]
	for i := range results {
		peeked = append(peeked, results[i].Decision)
	}

	// The tightest claim goes first. If it is going to refuse, no other is charged, and its store still
	// sees a real refusal, which it may count or cache.
	tally := tallyOf(results)
	for taken := 0; taken < len(claims); {
		count := 1
		if together && (taken > 0 || !tally.Refused) {
			count = len(claims) - taken
		}
		err := forClaims(ctx, claims, results, tally.Tightest+taken, count, count > 1, takeClaim)
		refused := false
		for ; count > 0; count, taken = count-1, taken+1 {
			if i := (tally.Tightest + taken) % len(claims); !results[i].Decision.Allowed {
				refused, peeked[i] = true, results[i].Decision
			}
		}
		if err == nil && !refused {
			continue
		}

		// A refusal stands even if giving back fails: a charge that is left behind only admits less.
		var undoErr error
		for i := range results {
			undoErr = errors.Join(undoErr, results[i].Receipt.Settle(ctx, 0))
			results[i] = Result{Decision: peeked[i]}
		}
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

// IsRemote reports whether a store's calls cross the network. Such a store says so by a method Remote() bool,
// which a store that wraps another should forward.
func IsRemote(store Store) bool {
	remote, ok := store.(interface{ Remote() bool })
	return ok && remote.Remote()
}

type claimVerb bool

const (
	peekClaim claimVerb = false
	takeClaim claimVerb = true
)

func (c *Claim) do(ctx context.Context, verb claimVerb, result *Result) (err error) {
	if verb == takeClaim {
		result.Decision, result.Receipt, err = TakeWithReceipt(ctx, c.Store, c.Key, c.N)
	} else {
		result.Decision, err = c.Store.Peek(ctx, c.Key, c.N)
	}
	return err
}

// forClaims peeks at or takes count claims from the first on, wrapping round, and returns the first error.
func forClaims(ctx context.Context, claims []Claim, results []Result, first, count int, together bool, verb claimVerb) (err error) {
	if !together {
		for i := first; i < first+count && err == nil; i++ {
			err = claims[i%len(claims)].do(ctx, verb, &results[i%len(claims)])
		}
		return err
	}

	// The goroutines get copies, which keeps the caller's slices off the heap.
	outcomes := make([]struct {
		result   Result
		err      error
		panicked any
	}, count)
	var calls sync.WaitGroup
	for i := range outcomes {
		claim, outcome := claims[(first+i)%len(claims)], &outcomes[i]
		calls.Go(func() {
			defer func() { outcome.panicked = recover() }()
			outcome.err = claim.do(ctx, verb, &outcome.result)
		})
	}
	calls.Wait()
	for i, outcome := range outcomes {
		if outcome.panicked != nil {
			panic(outcome.panicked) // where the caller, such as net/http, can recover from it
		}
		results[(first+i)%len(claims)], err = outcome.result, cmp.Or(err, outcome.err)
	}
	return err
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
