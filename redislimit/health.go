package redislimit

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// After an outage begins, probes follow each other at these distances, doubling.
	firstProbeGap = 10 * time.Millisecond
	lastProbeGap  = 250 * time.Millisecond
)

// health is whether Redis is away. It tells of each change, once and in order.
type health struct {
	name   string
	logger *slog.Logger // nil for the default of the moment
	hook   func(error)
	life   context.Context // ends with Close

	down    atomic.Pointer[error]
	outages atomic.Uint64

	changing sync.Mutex
	told     chan struct{} // closed once the latest change has been told; guarded by changing
}

// cause returns the error that began the outage, or nil if there is none.
func (h *health) cause() error {
	if err := h.down.Load(); err != nil {
		return *err
	}
	return nil
}

// begin starts an outage, which the caller must then watch. It does not if one has begun since era,
// the count of outages when the failed call was sent: that one has accounted for the failure.
func (h *health) begin(era uint64, cause error) bool {
	h.changing.Lock()
	defer h.changing.Unlock()
	if h.outages.Load() != era || h.cause() != nil || h.life.Err() != nil {
		return false
	}
	h.outages.Add(1)
	h.change(cause)
	return true
}

// watch sends one probe at a time, until one finds no outage.
func (h *health) watch(probe func() error) {
	for gap := firstProbeGap; ; gap = min(2*gap, lastProbeGap) {
		select {
		case <-h.life.Done():
			return
		case <-time.After(gap):
		}
		if probe() == nil && h.life.Err() == nil {
			h.changing.Lock()
			h.change(nil)
			h.changing.Unlock()
			return
		}
	}
}

// change needs h.changing. It tells from a goroutine of its own, so that a slow log or hook holds
// up neither a call nor the recovery.
func (h *health) change(cause error) {
	if cause == nil {
		h.down.Store(nil)
	} else {
		h.down.Store(&cause)
	}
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
