package script

import (
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
)

// Rule is a compiled rule. It is immutable.
type Rule struct {
	Capacity int64       // the largest request that can pass
	Smallest sluice.Rule // the first member with that capacity

	// WaitNeedsRedis is set if a member's wait for one cost cannot be computed from its reply to another.
	WaitNeedsRedis bool

	source  sluice.Rule
	members []member
	stored  int           // how many of the members Redis keeps
	buckets int           // how many of them are buckets
	encoded string        // those members, as the stored value begins
	since   time.Duration // when the rule came into force, on the local clock

	changes      int    // how often Next has led to another rule, on the way to this one
	defaultSlots uint16 // a bit for each stored member whose Slots the rule leaves to the default
}

// Compile checks and compiles a rule that has been in force since the given time. A key that Redis holds
// under another rule is converted as of that time, or of the key's last write if that is later.
func Compile(rule sluice.Rule, since time.Duration) (*Rule, error) {
	if err := sluice.Validate(rule); err != nil {
		return nil, err
	}
	r := &Rule{Capacity: math.MaxInt64, source: spec.Clone[sluice.All](rule), since: since}
	for _, rule := range spec.Members[sluice.All](rule) {
		m := member{rule: rule, index: r.stored}
		m.Spec, _ = spec.Of(rule) // Validate accepts only the kinds of the table.
		if err := m.compile(); err != nil {
			return nil, err
		}
		if r.Smallest == nil || m.Capacity < r.Capacity {
			r.Smallest, r.Capacity = rule, m.Capacity
		}
		if written, _ := spec.AsWritten(rule); written.Slots == 0 && m.Kind.DefaultSlots != nil {
			r.defaultSlots |= 1 << r.stored
		}
		if m.Kind.Bucket {
			r.buckets++
		}
		if !m.Kind.Stateless() {
			r.stored++
			r.WaitNeedsRedis = r.WaitNeedsRedis || !m.Kind.Bucket && !m.Kind.ResetsAtOnce
		}
		r.members = append(r.members, m)
	}
	r.encoded = r.encode()
	return r, nil
}

// Next compiles the rule that replaces r now. If Redis would store the same, that is not a change.
func (r *Rule) Next(rule sluice.Rule, now time.Duration) (*Rule, error) {
	if r.CompiledFrom(rule) {
		return r, nil
	}
	next, err := Compile(rule, now)
	if err != nil {
		return nil, err
	}
	if next.changes = r.changes + 1; next.encoded == r.encoded {
		next.since = r.since
	}
	return next, nil
}

// Unchanged reports whether r is the earlier rule, with no other in between.
func (r *Rule) Unchanged(earlier *Rule) bool {
	return r.changes == earlier.changes && r.CompiledFrom(earlier.source)
}

// Source returns a copy of the rule that was compiled.
func (r *Rule) Source() sluice.Rule { return spec.Clone[sluice.All](r.source) }

// CompiledFrom reports whether r was compiled from that rule.
func (r *Rule) CompiledFrom(rule sluice.Rule) bool { return spec.Equal[sluice.All](r.source, rule) }

// Same reports whether an answer that was given under one of the rules still holds under the other.
func (r *Rule) Same(other *Rule) bool {
	return r == other || (r.since == other.since && r.encoded == other.encoded && r.Capacity == other.Capacity)
}

// Stateful reports whether Redis keeps any of the members.
func (r *Rule) Stateful() bool { return r.stored > 0 }

// Fits reports whether a request for n units could ever pass.
func (r *Rule) Fits(n int64) bool { return n >= 0 && n <= r.Capacity }

// IsBucket reports whether the rule is one bucket and nothing else.
func (r *Rule) IsBucket() bool { return len(r.members) == 1 && r.members[0].Kind.Bucket }

// IsTokenBucket reports whether the rule is one bucket that admits with no delay.
func (r *Rule) IsTokenBucket() bool { return r.IsBucket() && !r.members[0].Kind.Delays }

// RefillTime returns how long a rule that IsBucket takes to regain n units, rounded down to a microsecond.
func (r *Rule) RefillTime(n int64) time.Duration {
	return time.Duration(r.members[0].cost(n).whole) * time.Microsecond
}
