package sluice

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/atomic"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sliding"
)

// maxMembers lets a call keep a word for each member of an All on its stack.
const maxMembers = 16

// plan is a rule made ready to run on one clock. It is immutable and holds no state.
type plan struct {
	// quick is the capacity of a lone algorithm on a quick clock, which gets a lean first attempt;
	// else 0. That algorithm is either meter or ring.
	quick   uint64
	meter   *atomic.Meter
	ring    sliding.Algorithm
	counted bool // the clock reads the cycle counter

	clock     *clock.Clock
	members   []member
	words     int
	capacity  int64 // the largest request that can pass
	stateless bool  // only Unlimited and Blocked
	rule      Rule

	// changes counts the SetRule calls that led to this plan. It is 0 in a Registry, whose keys share plans.
	changes uint64
}

// member is one of the rules that must all agree. Its state is the words from first up to end.
type member struct {
	rule       Rule
	algorithm  step.Algorithm
	meter      *atomic.Meter // the algorithm, if it is one
	first, end int
}

func (m *member) of(state []word.Word) []word.Word { return state[m.first:m.end] }

// Validate returns the error that [New] would give for rule. It wraps [ErrInvalidRule].
func Validate(rule Rule) error {
	_, err := compile(rule, clock.New(nil))
	return err
}

func compile(rule Rule, c *clock.Clock) (*plan, error) {
	p := &plan{clock: c, counted: c.Counted(), capacity: math.MaxInt64, stateless: true}
	if err := p.add(rule, 0); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidRule, err)
	}
	p.rule = cloneRule(rule)
	if m := &p.members[0]; len(p.members) == 1 && !p.stateless && c.Quick() {
		p.quick, p.meter = uint64(p.capacity), m.meter
		p.ring, _ = m.algorithm.(sliding.Algorithm)
	}
	return p, nil
}

func (p *plan) add(rule Rule, depth int) error {
	if all, ok := rule.(All); ok {
		if len(all) == 0 {
			return errors.New("an All has no members, and must have at least 1")
		}
		if depth == maxMembers {
			return fmt.Errorf("an All may be nested at most %d deep", maxMembers)
		}
		for i, inner := range all {
			if err := p.add(inner, depth+1); err != nil {
				return fmt.Errorf("in All[%d], %w", i, err)
			}
		}
		return nil
	}
	if len(p.members) == maxMembers {
		return fmt.Errorf("an All may have at most %d members", maxMembers)
	}
	algorithm, err := algorithmOf(rule, p.clock.Origin())
	if err != nil {
		return err
	}
	m := member{rule: rule, algorithm: algorithm, first: p.words, end: p.words + algorithm.Words()}
	m.meter, _ = algorithm.(*atomic.Meter)
	_, isConstant := algorithm.(constant)
	p.members, p.words = append(p.members, m), m.end
	p.capacity, p.stateless = min(p.capacity, algorithm.Capacity()), p.stateless && isConstant
	return nil
}

func algorithmOf(rule Rule, origin time.Time) (algorithm step.Algorithm, err error) {
	switch r := rule.(type) {
	case TokenBucket:
		algorithm, err = atomic.NewTokenBucket(r.Limit, r.Per, r.Burst)
	case LeakyBucket:
		algorithm, err = atomic.NewLeakyBucket(r.Limit, r.Per, r.Capacity)
	case FixedWindow:
		algorithm, err = atomic.NewFixedWindow(r.Limit, r.Per, origin)
	case SlidingWindow:
		algorithm, err = sliding.NewWindow(r.Limit, r.Per, r.Slots, origin)
	case SlidingLog:
		algorithm, err = sliding.NewLog(r.Limit, r.Per)
	case WeightedWindow:
		algorithm, err = sliding.NewWeighted(r.Limit, r.Per, origin)
	case Unlimited:
		return constant(math.MaxInt64), nil
	case Blocked:
		return constant(0), nil
	case nil:
		return nil, errors.New("the rule is nil")
	default:
		return nil, fmt.Errorf("%T is not one of this package's rules; pass the rule itself, not a pointer or a wrapper", rule)
	}
	if err != nil {
		return nil, fmt.Errorf("%T: %w", rule, err)
	}
	return algorithm, nil
}

// cloneRule keeps the caller's slice and the limiter's apart.
func cloneRule(rule Rule) Rule {
	all, ok := rule.(All)
	if !ok {
		return rule
	}
	clone := make(All, len(all))
	for i, inner := range all {
		clone[i] = cloneRule(inner)
	}
	return clone
}

// sameRule reports whether a valid rule a equals b.
func sameRule(a, b Rule) bool {
	allA, isAllA := a.(All)
	allB, isAllB := b.(All)
	if isAllA && isAllB {
		return slices.EqualFunc(allA, allB, sameRule)
	}
	return a == b
}

// constant is the algorithm of Unlimited and Blocked: a capacity that nothing uses up. Its one word
// only ever says that the state has moved.
type constant int64

func (c constant) Words() int                                 { return 1 }
func (c constant) Capacity() int64                            { return int64(c) }
func (c constant) Move(dst, src []word.Word)                  { word.Move(dst, src) }
func (c constant) Idle([]word.Word, time.Duration) bool       { return true }
func (c constant) Used([]word.Word, time.Duration) step.Usage { return step.Usage{} }
func (c constant) Cover(_, _ []word.Word, _ time.Duration)    {}

func (c constant) Inherit([]word.Word, step.Algorithm, []word.Word, time.Duration) {}

func (c constant) Undo([]word.Word, uint64, time.Duration, int64, time.Duration) bool { return true }

func (c constant) Step(_ []word.Word, _ uint64, _ time.Duration, n int64, _ step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	outcome, wait, answered := step.Screen(n, int64(c), step.Peek)
	if !answered {
		outcome = step.Admitted
	}
	return outcome, int64(c), wait, 0
}
