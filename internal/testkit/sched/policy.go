package sched

import (
	"math/rand/v2"
	"slices"
)

// Random returns a seeded policy. Most faults need one worker to stall at just the wrong step while
// others do a great deal. So it runs a worker for several steps in a row, and now and then suspends one for
// a long time.
func Random(seed uint64) Policy {
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // a schedule must repeat
	meanRun := 2 << random.IntN(4)
	current, suspended, suspendedFor := 0, -1, 0
	return func(workers []Status) int {
		if suspendedFor--; suspendedFor < 0 {
			suspended = -1
		}
		if workers[current] == Ready && random.IntN(meanRun) > 0 {
			return current
		}
		if suspended < 0 && random.IntN(3) == 0 {
			suspended, suspendedFor = current, random.IntN(200)
		}
		ready := readyExcept(workers, suspended)
		if len(ready) == 0 {
			ready = []int{suspended}
		}
		current = ready[random.IntN(len(ready))]
		return current
	}
}

// Parking runs worker 0 for Steps steps, and parks it there while the others run to their end,
// step by step in rotation. After that, or once they prove unable to finish, it lets every worker finish.
type Parking struct {
	Steps int

	// Parked reports that worker 0 had not finished in Steps steps.
	Parked bool

	// Stalled reports that the others blocked, or spun, while it was parked.
	Stalled bool

	taken int
}

// spinLimit is far more steps than workers that wait for nobody take.
const spinLimit = 2000

// Pick is the [Policy].
func (p *Parking) Pick(workers []Status) int {
	p.taken++
	if p.taken <= p.Steps && workers[0] == Ready {
		return 0
	}
	if p.taken == p.Steps+1 {
		p.Parked = workers[0] != Done
	}
	ready := readyExcept(workers, 0)
	if len(ready) == 0 || p.taken > p.Steps+spinLimit {
		unfinished := slices.ContainsFunc(workers[1:], func(s Status) bool { return s != Done })
		p.Stalled = p.Stalled || unfinished
		ready = readyExcept(workers, -1)
	}
	return ready[p.taken%len(ready)]
}

func readyExcept(workers []Status, except int) (ready []int) {
	for i, status := range workers {
		if status == Ready && i != except {
			ready = append(ready, i)
		}
	}
	return ready
}
