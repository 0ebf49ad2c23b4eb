// Package engine runs rules. It compiles a rule to algorithms (compile.go), and implements each verb once
// on a [Ref], which points to a compiled rule and one limit's state (decide.go, all.go, refund.go).
//
// The stores differ only in how they find a Ref: a Limiter has a [Cell], a Keyed has a [Table], and a
// Registry has the table in package registry. Waiting is in the package wait, below this one.
package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// MaxMembers lets a call keep a word for each member of an All on its stack.
const MaxMembers = 16

// Compiled is a rule made ready to run on one clock. It holds no state, and is immutable once in force. Two states are
// under the same rule only if they have the same *Compiled.
type Compiled struct {
	fastPathMaxN uint64         // the largest n that the fast path handles; 0 turns it off
	algorithm    step.Algorithm // the only member's, if the fast path is on
	usesCounter  bool           // a copy of Clock.UsesCounter(), which saves the fast path a load
	sampleBelow  uint64         // see sampled; 0 unless the rule is in a Cell and can be hot

	Clock       *clock.Clock
	Members     []Member
	Capacity    int64 // the largest request that can pass
	FollowsWall bool  // a member's windows are kept aligned with the wall clock
	Stateless   bool  // every member is Unlimited or Blocked
	Rule        spec.Rule

	step.Handle // to the step.States of the whole state, for a sharded.Table
	words       int

	// stored is the members that have a part of the state: Members, and then any that [Compiled.After] keeps.
	stored []Member
}

// Member is one of the rules that must all admit a request. Its state is the words from first up to end.
type Member struct {
	// Rule is a *sluice.Rule. This package cannot name that type, and a pointer is cheaper to assert than an
	// interface is to convert.
	Rule any

	Algorithm step.Algorithm
	Bucket    step.Bucket // the algorithm, if it is a bucket

	spec       spec.Spec // as written
	first, end int
}

// Of returns the member's part of a state.
func (m *Member) Of(state []word.Word) []word.Word { return state[m.first:m.end] }

// Compile validates and compiles a rule. Call it as Compile[sluice.All].
func Compile[All ~[]R, R spec.Rule](rule R, clock *clock.Clock) (*Compiled, error) {
	c := &Compiled{Clock: clock, usesCounter: clock.UsesCounter(), Capacity: math.MaxInt64, Stateless: true}
	if err := addMembers[All](c, rule, 0); err != nil {
		return nil, fmt.Errorf("%w: %w", spec.ErrInvalidRule, err)
	}
	c.Rule, c.Handle = spec.Clone[All](rule), step.NewHandle(c)
	if c.stored = c.Members; len(c.Members) == 1 {
		c.fastPathMaxN, c.algorithm = uint64(c.Capacity), c.Members[0].Algorithm
		c.Handle = step.NewHandle(c.algorithm) // which saves a table a call for each key that it moves
	}
	return c, nil
}

func addMembers[All ~[]R, R spec.Rule](c *Compiled, rule R, depth int) error {
	all, isAll := any(rule).(All)
	switch {
	case !isAll:
		return c.addMember(rule, new(rule))
	case len(all) == 0:
		return errors.New("an All has no members, and must have at least 1")
	case depth == MaxMembers:
		return fmt.Errorf("an All may be nested at most %d deep", MaxMembers)
	}
	for i, inner := range all {
		if err := addMembers[All](c, inner, depth+1); err != nil {
			return fmt.Errorf("in All[%d], %w", i, err)
		}
	}
	return nil
}

func (c *Compiled) addMember(rule spec.Rule, pointer any) error {
	s, known := spec.AsWritten(rule)
	switch {
	case len(c.Members) == MaxMembers:
		return fmt.Errorf("an All may have at most %d members", MaxMembers)
	case rule == nil:
		return errors.New("the rule is nil")
	case !known:
		return fmt.Errorf("%T is not one of this package's rules; pass the rule itself, not a pointer or a wrapper", rule)
	}
	provider, err := s.Kind.New(s, c.Clock.Origin())
	if err != nil {
		return fmt.Errorf("%T: %w", rule, err)
	}
	a := step.AlgorithmOf(provider)
	m := Member{Rule: pointer, Algorithm: a, spec: s, first: c.words, end: c.words + a.Words()}
	m.Bucket, _ = a.(step.Bucket)
	if aligned, ok := a.(step.Aligned); ok && !c.Clock.Manual() {
		aligned.FollowWall(c.Clock)
		c.FollowsWall = true
	}
	c.Members, c.words = append(c.Members, m), m.end
	c.Capacity, c.Stateless = min(c.Capacity, a.Capacity()), c.Stateless && s.Kind.Stateless()
	return nil
}

// After returns the rule to put in force when c replaces old. That is c, unless c is Unlimited or Blocked. Then it
// is a copy that also keeps old's state, which no request touches. So what was used is still there if the old rule
// comes back.
func (c *Compiled) After(old *Compiled) *Compiled {
	if !c.Stateless {
		return c
	}
	next := *c
	next.Handle, next.stored, next.words = step.NewHandle(&next), slices.Clip(c.Members), c.Members[len(c.Members)-1].end
	for _, m := range old.stored {
		if !m.spec.Kind.Stateless() {
			m.first, m.end = next.words, next.words+m.end-m.first
			next.stored, next.words = append(next.stored, m), m.end
		}
	}
	return &next
}

// SameLayout reports whether a state of c is also a state of other, with the same meaning.
func (c *Compiled) SameLayout(other *Compiled) bool {
	return c == other || slices.EqualFunc(c.stored, other.stored, func(a, b Member) bool { return a.spec == b.spec })
}

// Buckets returns how many members are buckets. The others are called windows.
func (c *Compiled) Buckets() (count int) {
	for i := range c.Members {
		if c.Members[i].Bucket != nil {
			count++
		}
	}
	return count
}

// HasWindows reports whether any member is not a bucket.
func (c *Compiled) HasWindows() bool { return c.Buckets() < len(c.Members) }
