package engine

// A hot Limiter admits without reading the clock and without writing a shared word. Each stripe has an allowance of
// units that is set aside but not charged. Allow counts on its stripe. When the allowance is used up, what was spent
// is charged, as of that moment, and the stripe gets a new one. heat.go decides when a limiter is hot.
//
// Layout: the state is in a ledger, with how much of each stripe's count has been charged to it. A published ledger
// is immutable. The one goroutine that holds the settling flag writes a copy, and publishes it by compare-and-swap.
//
// Invariant: a stripe's limit starts at 0. It is raised only after a ledger is published that charges its count and
// has room for a whole allowance on every stripe. So what is spent and not yet charged always fits. A charge that is
// dated later than it happened can only leave less room, so no rule is ever exceeded.
//
// A verb that needs the exact state, a refusal, or a settler that does not finish ends the hot state (cool). That closes
// the ledger and the stripes, which makes both final, and publishes an ordinary state with everything charged exactly
// once. Every step of starting and of ending can be made by any goroutine, any number of times, so none ever waits for
// another. Reset just drops the hot state.
//
// A request takes effect at its compare-and-swap on its stripe, or on the ledger. ABA: the two ledgers take turns,
// but only the settler replaces one by the other, and closing needs only the one that is published at that instant.

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// maxSettleTries is how often a caller tries to get an allowance before it takes the settler for descheduled.
const maxSettleTries = 6

type hot struct {
	stripes   sharded.Stripes
	allowance uint64 // of each stripe
	takes     bool   // Take spends allowances too
	cell      *Cell

	// frozen has, for each member, the furthest first word that the ordinary state was seen to have. That keeps the
	// word readable after it has been marked as moved.
	frozen []word.Word

	_        [128]byte // Allow reads the above; settlers write the below
	ledger   atomic.Pointer[ledger]
	settling word.Word
	spare    *ledger // guarded by settling

	// What the last settler saw, less the allowances. Only Take reads these.
	tightest, remaining, resetAfter, moreAfter atomic.Int64
}

type ledger struct {
	words  []word.Word // the state, and then the charged part of each stripe's count
	closed bool
}

// decideHot is Decide on a hot Ref, after a first Spend has failed or was not tried.
func (r *Ref) decideHot(n int64, call *Call) step.Outcome {
	h := r.hot
	usesAllowance := call == nil || h.takes && call.Mode == step.Take && call.Receipt == nil
	if !usesAllowance || uint64(n-1) >= uint64(r.Rule.Capacity) || !r.spend(n) {
		return h.cell.Cold().Decide(n, call)
	}
	if call != nil {
		call.By, call.Remaining, call.Wait = &r.Rule.Members[h.tightest.Load()], h.remaining.Load(), 0
		call.ResetAfter, call.MoreAfter = time.Duration(h.resetAfter.Load()), time.Duration(h.moreAfter.Load())
	}
	return step.Admitted
}

// spend reports whether it has admitted n units, from an allowance or by charging the ledger.
func (r *Ref) spend(n int64) bool {
	h := r.hot
	for tries := 1; tries <= maxSettleTries; tries++ {
		own := h.stripes.Own()
		if h.stripes.Spend(own, uint64(n)) {
			return true
		}
		if h.stripes.Fits(own, uint64(n)) {
			h.stripes.Rehash()
			continue
		}
		if outcome := r.settle(own, own+1, n, 0); outcome != step.Conflict {
			return outcome == step.Admitted
		}
		word.Backoff(tries)
	}
	return false
}

// settle charges what the stripes from first up to end have spent, and renews their allowances. It also charges n
// more units to the members from firstMember on. The outcome is Conflict if another goroutine is settling, and Refused
// if the ledger is closed or would have too little room. In both cases nothing has changed.
func (r *Ref) settle(first, end int, n int64, firstMember int) step.Outcome {
	h, c := r.hot, r.Rule
	current := r.openLedger()
	if current.closed {
		return step.Refused
	}
	if !h.settling.CompareAndSwap(0, 1) {
		return step.Conflict
	}
	defer h.settling.Store(0)
	if current = h.loadLedger(); current.closed {
		return step.Refused
	}

	next := h.spare
	word.Copy(next.words, current.words)
	t := r.chargeSpent(next.words, first, end, n, firstMember)
	setAside := int64(h.allowance) * int64(h.stripes.Len())
	if t.Refused || t.Remaining < setAside {
		return step.Refused
	}
	if h.takes {
		h.tightest.Store(int64(t.Tightest))
		h.remaining.Store(t.Remaining - setAside)
		h.resetAfter.Store(int64(t.ResetAfter))
		h.moreAfter.Store(int64(t.MoreAfter))
	}
	if !h.swapLedger(current, next) {
		return step.Refused
	}
	h.spare = current
	for i := first; i < end; i++ {
		h.stripes.SetLimit(i, next.words[c.words+i].Load()+h.allowance)
	}
	return step.Admitted
}

// chargeSpent is the arithmetic of settle, on a ledger's words that no other goroutine can reach.
func (r *Ref) chargeSpent(words []word.Word, first, end int, n int64, firstMember int) (t step.Tally) {
	c, spent := r.Rule, int64(0)
	for i := first; i < end; i++ {
		count, charged := r.hot.stripes.Spent(i), &words[c.words+i]
		spent += int64(count - charged.Load())
		charged.Init(count)
	}
	// The clock is read after the counts, so that no unit is dated before it was spent.
	now := c.Clock.AfterCharges(c.Clock.Ordered())
	c.Clock.NoteCharge(now)
	for i := range c.Members {
		m, units, mode := &c.Members[i], spent, step.Take
		if i >= firstMember {
			units += n
		}
		if n == 0 {
			mode |= step.Force // These units fit, unless a window has since been realigned to an earlier time.
		}
		state := m.Of(words)
		outcome, remaining, wait, resetAfter, moreAfter := m.Algorithm.Step(state, state[0].Load(), now, units, mode)
		t.Add(i, outcome != step.Admitted, remaining, wait, resetAfter, moreAfter)
	}
	return t
}

func (h *hot) loadLedger() *ledger {
	word.Yield()
	return h.ledger.Load()
}

func (h *hot) swapLedger(current, next *ledger) bool {
	word.Yield()
	return h.ledger.CompareAndSwap(current, next)
}

func (r *Ref) newLedger() *ledger {
	return &ledger{words: make([]word.Word, r.Rule.words+r.hot.stripes.Len())}
}

// openLedger returns the published ledger. If there is none yet, it moves the ordinary state into the first.
//
// An ordinary move keeps each first word in a local variable, so others must wait for the mover. Here the word is
// recorded before it is marked. The furthest value recorded is the last one, unless a refund raced with this, and
// then that refund is lost.
func (r *Ref) openLedger() *ledger {
	h := r.hot
	if current := h.loadLedger(); current != nil {
		return current
	}
	first := r.newLedger()
	for i := range r.Rule.Members {
		m, frozen := &r.Rule.Members[i], &h.frozen[i]
		src, dst := m.Of(r.State), m.Of(first.words)
		step.RetryCAS(src, func(seen uint64) bool {
			recorded := frozen.Load()
			return (!step.Precedes(m.Algorithm, recorded, seen) || frozen.CompareAndSwap(recorded, seen)) && src[0].CompareAndSwap(seen, word.Moved)
		})
		word.Copy(dst, src)
		dst[0].Init(frozen.Load())
	}
	h.swapLedger(nil, first)
	return h.loadLedger()
}

// cool closes a hot Ref, and sets state to its ledger with all that was spent charged.
func (r *Ref) cool(state []word.Word) {
	h, final := r.hot, r.openLedger()
	for ; !final.closed; final = h.loadLedger() {
		h.swapLedger(final, &ledger{words: final.words, closed: true})
	}
	h.stripes.Close()
	own := r.newLedger()
	word.Copy(own.words, final.words)
	r.chargeSpent(own.words, 0, h.stripes.Len(), 0, 0)
	word.Copy(state, own.words[:len(state)])
}
