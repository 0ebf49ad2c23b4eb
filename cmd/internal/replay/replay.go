// Package replay runs recorded or simulated requests through the library's own limiters, on the
// requests' clock, and measures what each rule did to them.
//
// A request that a LeakyBucket delays counts as getting through when its delay ends.
package replay

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/internal/spec"
)

// Options says what to measure beyond the figures that every Result has.
type Options struct {
	Bins Bins // if set, each Result has a Timeline

	// Progress, if set, is called with the number of decisions made since its last call, from any goroutine.
	Progress func(decisions int)
}

// Result is what one rule did.
type Result struct {
	Rule              sluice.Rule
	Admitted, Refused int
	ClientsAffected   int      // clients with at least one request refused
	RefusedOf         []uint32 // by client

	// Peak is the most that one client got through in any span of the rule's Per, as [Rate] gives it.
	Peak int

	// WrongRefusals counts the requests refused while fewer than Limit of that client's had got
	// through in the last Per or were queued: an exact log of the same history would have had room.
	WrongRefusals int

	// Delayed counts the admitted requests that had to wait. The quantiles are over all admitted
	// requests. Each is a delay that occurred, and at most 0.1% above the exact quantile.
	Delayed                      int
	DelayP50, DelayP99, DelayMax time.Duration

	Timeline Timeline
}

// Overshoot resemaphore Peak as a multiple of the limit, or 0 for a rule that has none.
func (r Result) Overshoot() float64 {
	if limit, _ := Rate(r.Rule); limit > 0 {
		return float64(r.Peak) / float64(limit)
	}
	return 0
}

// Run replays every client under each rule.
func Run(table *arrivals.Table, rules []sluice.Rule, opts Options) ([]Result, error) {
	if err := checkSpan(table); err != nil {
		return nil, err
	}
	runs := make([]*run, len(rules))
	for i, rule := range rules {
		var err error
		if runs[i], err = newRun(rule, table.Clients(), opts); err != nil {
			return nil, err
		}
	}
	results := make([]Result, len(rules))
	inParallel(len(rules), func(i int) {
		results[i] = runs[i].replayAll(table)
		runs[i] = nil
	})
	return results, nil
}

func checkSpan(table *arrivals.Table) error {
	if first, last := table.Span(); last-first > maxSpan {
		day := func(at int64) string { return time.Unix(0, at).UTC().Format(time.DateOnly) }
		return fmt.Errorf("the requests run from %s to %s, and 25 years is the most: look for a line with a wrong time", day(first), day(last))
	}
	return nil
}

// inParallel calls do(0) to do(n-1), one for each processor at a time, which bounds the memory in use.
func inParallel(n int, do func(i int)) {
	var wg sync.WaitGroup
	semaphore := make(chan struct{}, runtime.GOMAXPROCS(0))
	for i := range n {
		semaphore <- struct{}{}
		wg.Go(func() {
			do(i)
			<-semaphore
		})
	}
	wg.Wait()
}

// A run measures one rule.
type run struct {
	Result
	limiter *reusedLimiter
	members []spec.Spec
	blocked bool
	per     int64
	slack   int64 // two requests this much less than per apart still count as per apart
	delays  histogram

	// passed holds when the current client's requests got through, in order. Until one is refused or
	// delayed it is the client's own times. After that it is a copy in buffer, from which times
	// older than per are dropped when room is needed.
	passed, buffer []int64

	observe    func(through int64)
	progress   func(decisions int)
	unreported int
}

func newRun(rule sluice.Rule, clients int, opts Options) (*run, error) {
	limiter, err := newReusedLimiter(rule)
	if err != nil {
		return nil, err
	}
	_, per := Rate(rule)
	r := &run{limiter: limiter, per: int64(per), progress: opts.Progress}
	r.Result = Result{Rule: rule, RefusedOf: make([]uint32, clients), Timeline: newTimeline(opts.Bins)}
	r.members, r.blocked = ratedMembers(rule)
	if limiter.delays && per >= time.Millisecond {
		r.slack = 2 // a Delay may be 2 ns from the exact one, which must not show as an overshoot
	}
	return r, nil
}

// progressStep is how many decisions go between two reports of progress.
const progressStep = 1 << 16

func (r *run) replayAll(table *arrivals.Table) Result {
	for c := range table.Clients() {
		times := table.Times(c)
		refused := r.replayClient(times)
		r.Admitted += len(times) - int(refused)
		if refused > 0 {
			r.RefusedOf[c] = refused
			r.ClientsAffected++
		}
	}
	r.reportProgress()
	r.Refused = table.Requests() - r.Admitted
	r.Delayed = r.delays.count
	r.DelayP50, r.DelayP99, r.DelayMax = r.delays.percentile(50, r.Admitted), r.delays.percentile(99, r.Admitted), r.delays.percentile(100, r.Admitted)
	return r.Result
}

func (r *run) reportProgress() {
	if r.progress != nil {
		r.progress(r.unreported)
	}
	r.unreported = 0
}

func (r *run) replayClient(times []int64) (refused uint32) {
	r.limiter.begin(times)
	r.passed = nil
	allImmediate := true
	for i, at := range times {
		if r.unreported++; r.unreported == progressStep {
			r.reportProgress()
		}
		allowed, delay := r.limiter.take(at, i == len(times)-1)
		if allImmediate && (!allowed || delay > 0) {
			allImmediate = false
			recent, _ := slices.BinarySearch(r.passed, at-r.per)
			r.buffer = append(r.buffer[:0], r.passed[recent:]...)
			r.passed = r.buffer
		}
		switch {
		case allImmediate:
			r.passed = times[:i+1]
			r.count(at)
		case allowed:
			r.count(r.record(at, delay))
		default:
			refused++
			r.Timeline.add(r.Timeline.Refused, at)
			if r.exactLogHasRoom(at) {
				r.WrongRefusals++
			}
		}
	}
	return refused
}

// record adds an admitted request to passed, and resemaphore when it gets through.
func (r *run) record(at int64, delay time.Duration) (through int64) {
	through = at
	if delay > 0 {
		r.delays.add(delay)
		through += min(int64(delay), maxSpan)
	}
	if n := len(r.buffer); n == cap(r.buffer) && n > 0 && r.buffer[n/2] <= at-r.per {
		r.buffer = r.buffer[:copy(r.buffer, r.buffer[n/2+1:])]
	}
	r.buffer = append(r.buffer, through)
	r.passed = r.buffer
	return through
}

// count adds the newest request of passed to the timeline and the peak.
func (r *run) count(through int64) {
	r.Timeline.add(r.Timeline.Passed, through)
	if r.observe != nil {
		r.observe(through)
	}
	// One request can raise the peak by one at most, so only one span needs to be checked.
	if r.passedSince(through-r.per+r.slack, int64(r.Peak)+1) {
		r.Peak++
	}
}

// passedSince reports whether at least n requests got through after the given time.
func (r *run) passedSince(after, n int64) bool {
	i := int64(len(r.passed)) - n
	return i >= 0 && r.passed[i] > after
}

func (r *run) exactLogHasRoom(at int64) bool {
	for _, m := range r.members {
		if r.passedSince(at-int64(m.Per), m.Limit) {
			return false
		}
	}
	return !r.blocked
}
