// Package spec describes every rule in one form, so that the engine, the parser, the HTTP headers, Redis
// and the command need no type switch over the rules.
//
// The rule types belong to package sluice, which imports this one. So a rule is opaque here, and package
// sluice fills in the table of kinds, in its file kinds.go.
package spec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/step"
)

// ErrInvalidRule is exported and documented by package sluice.
var ErrInvalidRule = errors.New("sluice: invalid rule")

// Rule is a sluice.Rule.
type Rule = fmt.Stringer

// Spec is the parameters of one rule that is not an All.
type Spec struct {
	Kind     *Kind
	Limit    int64
	Per      time.Duration
	Capacity int64 // the largest request that can pass: a Burst, a Capacity, or else Limit
	Slots    int   // how many parts a window is counted in; 1 for a rule that has no Slots
}

// Kind is one row of the table of kinds.
type Kind struct {
	// Name is the rule's name in text, such as "token-bucket".
	Name string

	// Code numbers the kind in stored state, and never changes. It is 0 for a rule that keeps no state.
	Code uint8

	// Option names the one optional field in text, or is "". It sets Capacity in a bucket, and else Slots.
	Option string

	// DefaultSlots says what Slots of 0 means, in a rule that has that field.
	DefaultSlots func(limit int64, per time.Duration) int

	// Bucket is set if the rule regains units continuously. Only such a rule can go into debt.
	Bucket bool

	// Delays is set if the rule admits a request with a Delay.
	Delays bool

	// ChargesLate is set if a unit may be charged some time after it was admitted, as a hot limiter does. That needs
	// a lock-free algorithm in which a later charge never leaves more room, and no Delay.
	ChargesLate bool

	// ResetsAtOnce is set if every unit comes back at the same instant, at the end of a window.
	ResetsAtOnce bool

	// New builds the algorithm, from the Spec as it was written. Origin is the wall time at which the
	// algorithm's clock reads 0.
	New func(s Spec, origin time.Time) (step.Provider, error)

	ruleType reflect.Type
	toSpec   func(Rule) Spec
	toRule   func(Spec) Rule
}

// Stateless reports whether the rule's answers depend on no state, as those of Unlimited and Blocked.
func (k *Kind) Stateless() bool { return k.Code == 0 }

var kinds []*Kind

// Define adds the row for the rule type R to the table. Call it only while package sluice is initialised.
func Define[R Rule](kind Kind, toSpec func(R) Spec, toRule func(Spec) R) {
	kind.ruleType = reflect.TypeFor[R]()
	kind.toRule = func(s Spec) Rule { return toRule(s) }
	kind.toSpec = func(rule Rule) Spec { return toSpec(rule.(R)) }
	kinds = append(kinds, &kind)
}

// Kinds returns the table, which the caller must not change.
func Kinds() []*Kind { return kinds }

// KindOf returns the rule's row, or nil if it has none. It is much cheaper than [Of], so it suits code that
// runs for every request.
func KindOf(rule Rule) *Kind {
	ruleType := reflect.TypeOf(rule)
	for _, kind := range kinds {
		if kind.ruleType == ruleType {
			return kind
		}
	}
	return nil
}

// AsWritten returns the rule's Spec, with 0 in each field that the rule leaves to its default. It reports
// false for an All, for nil, and for any type that is not in the table.
func AsWritten(rule Rule) (Spec, bool) {
	kind := KindOf(rule)
	if kind == nil {
		return Spec{}, false
	}
	s := kind.toSpec(rule)
	s.Kind = kind
	return s, true
}

// Of is [AsWritten] with the defaults filled in.
func Of(rule Rule) (Spec, bool) {
	s, ok := AsWritten(rule)
	if ok {
		s = s.WithDefaults()
	}
	return s, ok
}

// WithDefaults fills in Capacity and Slots where they are 0.
func (s Spec) WithDefaults() Spec {
	if s.Slots == 0 && s.Kind.DefaultSlots != nil {
		s.Slots = s.Kind.DefaultSlots(s.Limit, s.Per)
	}
	s.Capacity, s.Slots = cmp.Or(s.Capacity, s.Limit), cmp.Or(s.Slots, 1)
	return s
}

// Blocks reports whether the rule admits nothing, as Blocked.
func (s Spec) Blocks() bool { return s.Kind.Stateless() && s.Capacity == 0 }

// Rule returns the sluice.Rule that s describes. Fields that the rule lacks are ignored.
func (s Spec) Rule() Rule { return s.Kind.toRule(s) }

// MapMembers returns a copy of a valid rule, with change applied to each member in order. A rule that is
// not an All is its own only member. Call it as MapMembers[sluice.All].
func MapMembers[All ~[]R, R Rule](rule R, change func(member R) R) R {
	all, ok := any(rule).(All)
	if !ok {
		return change(rule)
	}
	changed := make(All, len(all))
	for i, member := range all {
		changed[i] = MapMembers[All](member, change)
	}
	return any(changed).(R)
}

// Members lists the members of a valid rule, with nested ones flattened. Call it as Members[sluice.All].
func Members[All ~[]R, R Rule](rule R) (members []R) {
	MapMembers[All](rule, func(member R) R {
		members = append(members, member)
		return member
	})
	return members
}

// Clone returns a copy of a valid rule that shares no slice with it. Call it as Clone[sluice.All].
func Clone[All ~[]R, R Rule](rule R) R {
	return MapMembers[All](rule, func(member R) R { return member })
}

// Equal reports whether a valid rule a equals b, which may be any value. Call it as Equal[sluice.All].
func Equal[All ~[]R, R Rule](a, b R) bool {
	allA, isAllA := any(a).(All)
	allB, isAllB := any(b).(All)
	if isAllA && isAllB {
		return slices.EqualFunc(allA, allB, Equal[All])
	}
	return any(a) == any(b)
}
