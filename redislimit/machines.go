package redislimit

import (
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/redislimit/internal/conn"
	"github.com/sluice/sluice/redislimit/internal/script"
)

const (
	heartbeatInterval = time.Second

	// A limiter that has had no call for this many heartbeats stops them, so one that is never closed leaks
	// nothing. It is long, since a machine with little traffic still takes a share in an outage.
	maxQuietBeats = 600

	// machinesID is the key under which the limiters of a name count each other. No client's key has this ID.
	machinesID = digestPrefix + "machines"
)

// machineCount is how many limiters of one name there are, as Redis last said.
type machineCount struct {
	count  atomic.Int64 // 0 until Redis has answered
	called atomic.Bool  // whether there has been a call since the last heartbeat

	mu      sync.Mutex
	beating bool
}

// Machines returns how many machines share the rule during an outage: the number that [WithFallbackShare]
// gave, or else that of the limiters of this name that Redis last counted.
func (s *store) Machines() int {
	if s.share != nil {
		return *s.share
	}
	return int(max(s.machines.count.Load(), 1))
}

// noteCall starts the heartbeats, if they are not running.
func (s *store) noteCall() {
	if m := &s.machines; s.fallback != nil && !m.called.Load() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.called.Store(true); !m.beating {
			m.beating = true
			go s.beat()
		}
	}
}

func (s *store) beat() {
	// The count falls only when several answers agree. After an outage or a restart, the first machine to
	// call finds that it is alone.
	var answers [3]int64
	var period int64
	countKey := s.prefix + machinesID
	ownKey := countKey + ":" + rand.Text() + conn.HashTag(conn.SlotOf(countKey))
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for quiet := 0; s.machines.goesOn(&quiet); {
		text, _ := s.conn.SendAnyway(s.closing, conn.Call{Key: countKey, OldKey: ownKey, Arg: script.CountArg(period)}).Outcome()
		if counted, count, ok := script.ParseCount(text); ok {
			period, answers = counted, [...]int64{count, answers[0], answers[1]}
			s.machines.count.Store(slices.Max(answers[:]))
		}
		if !s.Down() {
			s.reconcile(s.closing, s.conn.Up) // what the fallback was still deciding when the outage ended
		}
		select {
		case <-ticker.C:
		case <-s.closing.Done():
			return
		}
	}
}

// goesOn counts a heartbeat, and reports whether to send it.
func (m *machineCount) goesOn(quiet *int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if *quiet++; m.called.Swap(false) {
		*quiet = 0
	}
	m.beating = *quiet < maxQuietBeats
	return m.beating
}
