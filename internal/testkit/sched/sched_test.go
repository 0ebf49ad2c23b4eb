package sched_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testkit/sched"
)

type noLock struct{}

func (noLock) Lock()   {}
func (noLock) Unlock() {}

// spinLock relies on the scheduler running one worker at a time.
type spinLock struct {
	*sched.Scheduler
	held bool
}

func (l *spinLock) Lock() {
	for l.held {
		l.Yield()
	}
	l.held = true
}

func (l *spinLock) Unlock() { l.held = false }

// count has three workers add 1 twice each, with a step between the load and the store.
func count(t *testing.T, s *sched.Scheduler, policy sched.Policy, lock sync.Locker) (total int, order []int) {
	t.Helper()
	work := func() {
		for range 2 {
			lock.Lock()
			seen := total
			s.Yield()
			total, order = seen+1, append(order, s.Worker())
			lock.Unlock()
			s.Yield()
		}
	}
	require.NoError(t, s.Run(policy, work, work, work))
	return total, order
}

func TestASeedFindsALostUpdateAndRepeatsIt(t *testing.T) {
	totals := map[int]bool{}
	for seed := range uint64(50) {
		total, order := count(t, new(sched.Scheduler), sched.Random(seed), noLock{})
		_, again := count(t, new(sched.Scheduler), sched.Random(seed), noLock{})
		require.Equal(t, order, again)
		totals[total] = true
	}
	assert.True(t, totals[6] && totals[2], "want the best and the worst outcome, got %v", totals)
}

func TestWorkersMayBlockOnAMutex(t *testing.T) {
	for seed := range uint64(50) {
		total, _ := count(t, new(sched.Scheduler), sched.Random(seed), new(sync.Mutex))
		require.Equal(t, 6, total)
	}
}

func TestParkingTellsLocksFromLockFreedom(t *testing.T) {
	park := func(steps int, lock func(*sched.Scheduler) sync.Locker) [2]bool {
		s, parking := new(sched.Scheduler), &sched.Parking{Steps: steps}
		count(t, s, parking.Pick, lock(s))
		return [2]bool{parking.Parked, parking.Stalled}
	}
	mutex := func(*sched.Scheduler) sync.Locker { return new(sync.Mutex) }
	assert.Equal(t, [2]bool{true, true}, park(1, mutex), "parked inside the lock")
	assert.Equal(t, [2]bool{true, false}, park(2, mutex), "parked outside it")
	assert.Equal(t, [2]bool{false, false}, park(5, mutex), "finished first")
	assert.Equal(t, [2]bool{true, true}, park(1, func(s *sched.Scheduler) sync.Locker { return &spinLock{Scheduler: s} }))
	assert.Equal(t, [2]bool{true, false}, park(1, func(*sched.Scheduler) sync.Locker { return noLock{} }))
}

func TestADeadlockIsAnError(t *testing.T) {
	never := make(chan struct{})
	defer close(never)
	require.ErrorIs(t, new(sched.Scheduler).Run(sched.Random(1), func() { <-never }), sched.ErrStuck)
}

func TestOtherGoroutinesPassThrough(t *testing.T) {
	var s sched.Scheduler
	s.Yield()
	assert.Equal(t, -1, s.Worker())
}
