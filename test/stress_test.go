package sluice_test

import (
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
)

// contend has four goroutines take from one key of a rule of about 10 a millisecond, while the clock moves
// on every read. Periods of overload alternate with quiet ones, in which keys go idle, and one-off keys keep
// the tables changing.
//
// Now and then a caller yields the core just after it has read the clock, which is the worst place. The
// history that is returned has a charge that was made during such a yield.
func contend(t *testing.T, typ storeType, rule sluice.Rule) []model.Call {
	t.Helper()
	// On a busy machine every yield can return at once, while the other callers' threads are descheduled.
	for range 1000 {
		if calls, overlapped := contendOnce(t, typ, rule); overlapped {
			return calls
		}
	}
	require.Fail(t, "no two calls overlapped, so nothing was tested")
	return nil
}

func contendOnce(t *testing.T, typ storeType, rule sluice.Rule) (calls []model.Call, overlapped bool) {
	t.Helper()
	const callers, callsEach = 4, 400
	clock := conformance.NewClock(midnight)
	var reads, admissions, overlaps atomic.Int64
	p := newProbe(t, typ, rule, sluice.WithClock(func() time.Time {
		read := reads.Add(1)
		step := 7 * time.Microsecond
		if read%512 >= 448 {
			step = 250 * time.Microsecond
		}
		now := clock.Advance(step)
		if read%5 == 0 {
			before := admissions.Load()
			runtime.Gosched()
			overlaps.Add(admissions.Load() - before)
		}
		return now
	}))
	p.clock = clock

	histories := make([][]model.Call, callers)
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			for i := range callsEach {
				call := p.timedTake(1 + int64(i%7/5))
				histories[caller] = append(histories[caller], call)
				if call.Allowed {
					admissions.Add(1)
				}
				if typ.hasKeys && i%2 == 0 {
					p.on(strconv.Itoa(caller*callsEach + i)).take(1)
				}
			}
		})
	}
	group.Wait()
	return slices.Concat(histories...), overlaps.Load() > 0
}

// With the clock stopped, the count is exact: a charge that is lost, or counted twice, shows.
func TestNoChargeIsLostOrCountedTwice(t *testing.T) {
	const callers, rounds, limit = 4, 500, 10_000
	probeStores(t, eachKindAndAll(limit, time.Hour), func(t *testing.T, p *probe) {
		var group sync.WaitGroup
		for range callers {
			group.Go(func() {
				for range rounds {
					p.take(3)
					p.charge(2)
					p.refund(4)
				}
			})
		}
		group.Wait()
		require.EqualValues(t, limit-callers*rounds, p.peek(1).Remaining)
	})
}
