package sluice

// All or nothing over several words: look at every member, then charge them in turn, and undo the
// earlier ones if a racing caller has made a later one refuse.

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// tally folds the answers of several limits into one.
type tally struct {
	counted    bool
	tightest   int
	refused    bool
	remaining  int64
	wait       time.Duration
	resetAfter time.Duration
}

// add counts the answer of limit i. The tightest is the one with the longest wait if any refused, else
// the one with the least remaining, else the first.
func (t *tally) add(i int, refused bool, remaining int64, wait, resetAfter time.Duration) {
	switch {
	case !t.counted:
		t.counted, t.tightest, t.refused, t.remaining, t.wait = true, i, refused, remaining, wait
	case refused && (!t.refused || wait > t.wait):
		t.tightest, t.refused, t.wait = i, true, wait
	case !refused && !t.refused:
		if remaining < t.remaining {
			t.tightest = i
		}
		t.wait = max(t.wait, wait)
	}
	t.remaining, t.resetAfter = min(t.remaining, remaining), max(t.resetAfter, resetAfter)
}

func (t *tally) outcome() step.Outcome {
	if t.refused {
		return step.Refused
	}
	return step.Admitted
}

// snapshot is each member's first word, and the time read after them.
type snapshot struct {
	seen [maxMembers]uint64
	now  time.Duration
}

// load reports false if the state has moved.
func (s *snapshot) load(r *row) bool {
	for i := range r.plan.members {
		if s.seen[i] = r.state[r.plan.members[i].first].Load(); s.seen[i] == word.Moved {
			return false
		}
	}
	s.now = r.plan.clock.Now()
	return true
}

func judgeAll(r row, n int64, mode step.Mode, taken *receipt) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	var (
		snap snapshot
		own  receipt
	)
	if taken == nil {
		taken = &own
	}
	for losses := 1; r.plan != nil; losses++ {
		if !snap.load(&r) {
			r.follow()
			continue
		}
		members := r.plan.members
		taken.plan = r.plan
		var t tally
		ok := r.look(&t, &snap, n, mode&^(step.Write|step.Force), nil)
		if ok && members[t.tightest].inDoubt(t.outcome(), t.wait, mode) && r.plan.counted {
			snap.now = r.plan.clock.Ordered()
			ok = r.look(&t, &snap, n, mode&^step.Write, nil)
		}
		if !ok {
			word.Backoff(losses)
			continue
		}
		if mode.Charges(t.outcome()) && r.plan.capacity > 0 {
			if !r.chargeEach(&t, &snap, n, mode, nil, taken) {
				r.undoInherited(n, taken)
				continue
			}
		}
		return members[t.tightest].rule, t.outcome(), t.remaining, t.wait, t.resetAfter
	}
	return nil, step.Again, 0, 0, 0
}

// look asks the members, but for those to skip, without charging them. It reports false if one changed.
func (r *row) look(t *tally, snap *snapshot, n int64, mode step.Mode, skip func(*member) bool) bool {
	*t = tally{}
	for i := range r.plan.members {
		m := &r.plan.members[i]
		if skip != nil && skip(m) {
			continue
		}
		outcome, remaining, wait, resetAfter := m.algorithm.Step(m.of(r.state), snap.seen[i], snap.now, n, mode)
		if outcome == step.Again {
			return false
		}
		t.add(i, outcome == step.Refused, remaining, wait, resetAfter)
		if t.refused && mode&step.Terse != 0 {
			break
		}
	}
	return true
}

// chargeEach charges the members of a private copy of a row, but for those to skip. If one refuses after
// all, it undoes the rest and adds that refusal to the tally of the look. It reports false if the rule
// changed midway.
func (r *row) chargeEach(t *tally, snap *snapshot, n int64, mode step.Mode, skip func(*member) bool, taken *receipt) bool {
	var charged tally
	members, clock := r.plan.members, r.plan.clock
	taken.plan, taken.members = r.plan, 0
	for i := range members {
		m, now := &members[i], snap.now
		if skip != nil && skip(m) {
			continue
		}
		outcome, remaining, wait, resetAfter := m.algorithm.Step(m.of(r.state), snap.seen[i], now, n, mode)
		if outcome == step.Again && !r.persist(m, func(state []word.Word, seen uint64) bool {
			now = clock.Ordered()
			outcome, remaining, wait, resetAfter = m.algorithm.Step(state, seen, now, n, mode)
			return outcome != step.Again
		}) {
			return false
		}
		if outcome == step.Refused && mode&step.Force == 0 {
			for j := 0; j < i && r.plan == taken.plan; j++ {
				if skip == nil || !skip(&members[j]) {
					r.giveBack(&members[j], n, taken.at[j])
				}
			}
			t.add(i, true, remaining, wait, resetAfter)
			return true
		}
		clock.Charged(now)
		taken.at[i], taken.members = now+wait, i+1
		if mode&step.Terse == 0 {
			charged.add(i, outcome == step.Refused, remaining, wait, resetAfter)
		}
	}
	if mode&step.Terse == 0 {
		t.tightest, t.refused, t.remaining, t.wait, t.resetAfter = charged.tightest, charged.refused, charged.remaining, charged.wait, charged.resetAfter
	}
	return true
}

// undoInherited gives back the part of a charge that a change of rule carried over, so that it can be made
// afresh. Where that part cannot be told from the rest of what is used, it stays, which errs on the safe side.
func (r *row) undoInherited(n int64, taken *receipt) {
	if r.plan == nil || r.plan.changes != taken.plan.changes+1 {
		return
	}
	for i, p := 0, r.plan; r.plan == p && i < len(p.members); i++ {
		m := &p.members[i]
		if from, sure := m.ancestor(taken.plan); sure && from < taken.members {
			r.giveBack(m, n, taken.at[from])
		}
	}
}
