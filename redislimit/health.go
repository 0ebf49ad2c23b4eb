package redislimit

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
)

// health is whether Redis is away. It tells of each change, once and in order.
type health struct {
	name   string
	logger *slog.Logger // nil for the default of the moment
	hook   func(error)
	life   context.Context // ends with Close

	outage  atomic.Pointer[outage] // nil while all is well
	outages atomic.Uint64

	changing sync.Mutex
	told     chan struct{}   // closed once the latest change has been told; guarded by changing
	spell    context.Context // ends when the outage ends or narrows; guarded by changing
	endSpell context.CancelFunc
}

// outage is immutable. It begins by covering every key; in a cluster, probes then narrow it to the
// nodes that are away.
type outage struct {
	cause    error
	suspects []string // keys that failed, and that have not been written since
	only     *slotSet // nil for every key
}

func (o *outage) covers(key string) bool { return o != nil && (o.only == nil || o.only.holds(key)) }

// fail notes that calls on these keys failed. It reports whether that began an outage, which the
// caller must then watch. era is the count of outages when the calls were sent: one that has come and
// gone since has accounted for them.
func (h *health) fail(era uint64, cause error, keys []string) (began bool) {
	h.changing.Lock()
	defer h.changing.Unlock()
	switch o := h.outage.Load(); {
	case h.life.Err() != nil:
	case o == nil && h.outages.Load() == era:
		h.outages.Add(1)
		h.outage.Store(&outage{cause: cause, suspects: keys})
		h.announce(cause)
		return true
	case o != nil:
		if fresh := slices.DeleteFunc(keys, o.covers); len(fresh) > 0 {
			h.outage.Store(&outage{cause: o.cause, suspects: slices.Concat(o.suspects, fresh)})
		}
	}
	return false
}

// revise replaces what is known of the outage, unless more has failed meanwhile. A nil ends it.
func (h *health) revise(known, revised *outage) bool {
	h.changing.Lock()
	defer h.changing.Unlock()
	if h.life.Err() != nil || !h.outage.CompareAndSwap(known, revised) {
		return false
	}
	if h.spell != nil && (revised == nil || revised.only != known.only) {
		h.endSpell()
		h.spell = nil
	}
	if revised == nil {
		h.announce(nil)
	}
	return true
}

// whileCovered returns a context that ends when Redis may serve the key again, or with Close. It
// returns nil if no outage covers the key now.
func (h *health) whileCovered(key string) context.Context {
	h.changing.Lock()
	defer h.changing.Unlock()
	if !h.outage.Load().covers(key) {
		return nil
	}
	if h.spell == nil {
		h.spell, h.endSpell = context.WithCancel(h.life)
	}
	return h.spell
}

// announce needs h.changing. It tells from a goroutine of its own, so that a slow log or hook holds
// up neither a call nor the recovery.
func (h *health) announce(cause error) {
	earlier, told := h.told, make(chan struct{})
	h.told = told
	go func() {
		defer close(told)
		if earlier != nil {
			<-earlier
		}
		h.tell(cause)
	}()
}

func (h *health) tell(cause error) {
	logger := h.logger
	if logger == nil {
		logger = slog.Default()
	}
	if cause == nil {
		logger.Info("redislimit: Redis is back, and decides again", "limiter", h.name)
	} else {
		logger.Error("redislimit: Redis is unavailable, and the failure policy decides", "limiter", h.name, "error", cause)
	}
	if h.hook != nil {
		h.hook(cause)
	}
}
