package redislimit

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice"
)

// maxHistory is how many rules before the present one a key that lay idle is carried through. They
// travel with each request.
const maxHistory = 16

// plan is a rule made ready for Redis. It is immutable.
type plan struct {
	rule     sluice.Rule
	members  []member
	capacity int64  // the largest request that can pass
	stateful bool   // whether any member is kept in Redis
	graded   bool   // whether a member's wait for one cost cannot be worked out from its reply to another
	encoded  string // those members, as the stored value begins

	// A key is carried from one rule to the next when it is next used, as of the time of the change.
	since   time.Duration // when the rule came into force, on the local clock
	stamp   uint32        // random, and one more with each change; it is stored with each write
	changed bool          // whether another rule came before
	past    []pastRule    // the changes before this one, oldest first
	history string        // past, encoded
}

type pastRule struct {
	encoded string
	since   time.Duration
}

// newPlan compiles a rule that comes into force now, after that of before, which may be nil.
func newPlan(rule sluice.Rule, before *plan, now time.Duration) (*plan, error) {
	if err := sluice.Validate(rule); err != nil {
		return nil, err
	}
	p := &plan{capacity: math.MaxInt64, since: now, stamp: rand.Uint32()} //nolint:gosec // The stamp is no secret.
	var err error
	p.rule = mapLeaves(rule, func(leaf sluice.Rule) sluice.Rule {
		m, memberErr := newMember(leaf)
		if err == nil {
			err = memberErr
		}
		p.members = append(p.members, m)
		p.capacity, p.stateful = min(p.capacity, m.capacity), p.stateful || m.kind != stateless
		p.graded = p.graded || m.kind >= weightedWindow
		return leaf
	})
	if err != nil {
		return nil, err
	}
	p.encoded = encodeRule(p.members)
	if before != nil {
		p.follow(before)
	}
	return p, nil
}

func (p *plan) follow(before *plan) {
	if p.encoded == before.encoded {
		p.since, p.stamp, p.changed, p.past, p.history = before.since, before.stamp, before.changed, before.past, before.history
		return
	}
	p.stamp, p.changed = before.stamp+1, true
	if before.changed {
		kept := before.past[max(0, len(before.past)+1-maxHistory):]
		p.past = append(append(p.past, kept...), pastRule{before.encoded, before.since})
		p.history = encodeHistory(p.past, p.since)
	}
}

// sameAs reports whether the two plans give the same verdicts.
func (p *plan) sameAs(other *plan) bool {
	return p == other || (p.stamp == other.stamp && p.encoded == other.encoded && p.capacity == other.capacity)
}

func (p *plan) fits(n int64) bool { return n >= 0 && n <= p.capacity }

// loneBucket returns the rule's member if that is a bucket and the only one, else nil.
func (p *plan) loneBucket() *member {
	if len(p.members) == 1 && p.members[0].isBucket() {
		return &p.members[0]
	}
	return nil
}

func (p *plan) isTokenBucket() bool { return len(p.members) == 1 && p.members[0].kind == tokenBucket }

// mapLeaves returns a copy of rule, with each leaf changed in order.
func mapLeaves(rule sluice.Rule, change func(sluice.Rule) sluice.Rule) sluice.Rule {
	all, ok := rule.(sluice.All)
	if !ok {
		return change(rule)
	}
	changed := make(sluice.All, len(all))
	for i, member := range all {
		changed[i] = mapLeaves(member, change)
	}
	return changed
}
