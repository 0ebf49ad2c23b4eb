package sluice

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
)

const defaultRuleTTL = time.Minute

// An Option changes a default of [New], [NewKeyed] or [NewRegistry]. One that does not apply to its
// constructor is an error.
type Option struct {
	name  string
	apply func(*settings) error
}

type settings struct {
	now     func() time.Time
	clock   *clock.Clock
	maxKeys int // 0 for as many as fit in the default memory
	ruleTTL time.Duration
	striped bool
}

const (
	clockOption   = "WithClock"
	maxKeysOption = "WithMaxKeys"
	ruleTTLOption = "WithRuleTTL"
	stripesOption = "WithStripes"
)

// WithClock makes a limiter take the time from now, for tests and replays. It is called only inside
// your own calls, and must be safe for concurrent use if those are concurrent.
//
// Time counts from the constructor's reading, for 25 years at least; an earlier reading counts as that
// one. Wait still sleeps on the standard timers, so test it with testing/synctest, which needs no option.
func WithClock(now func() time.Time) Option {
	return Option{clockOption, func(s *settings) error {
		if now == nil {
			return errors.New("the function is nil")
		}
		s.now = now
		return nil
	}}
}

// WithMaxKeys caps the keys that a [Keyed] or a [Registry] holds. The default is as many as fit in 256 MiB.
func WithMaxKeys(n int) Option {
	return Option{maxKeysOption, func(s *settings) error {
		if n < 1 {
			return fmt.Errorf("n is %d, and must be at least 1", n)
		}
		s.maxKeys = n
		return nil
	}}
}

// WithRuleTTL sets how long a [Registry] trusts an answer of ruleFor. The default is one minute.
func WithRuleTTL(d time.Duration) Option {
	return Option{ruleTTLOption, func(s *settings) error {
		if d <= 0 {
			return fmt.Errorf("d is %v, and must be at least 1ns", d)
		}
		s.ruleTTL = min(d, step.Lifetime)
		return nil
	}}
}

// WithStripes spreads one very hot [TokenBucket] over the cores: while the bucket is at least half
// full, each takes small leases and spends them without touching the shared word.
//
// The rule's promise holds. The price is that, while leases are out, a request for nearly the whole Burst
// can be refused, and Peek and Remaining count them as spent. A Burst too small to split runs unstriped.
func WithStripes() Option {
	return Option{stripesOption, func(s *settings) error {
		s.striped = true
		return nil
	}}
}

func configure(constructor string, opts []Option, accepted ...string) (settings, error) {
	s := settings{ruleTTL: defaultRuleTTL}
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		if !slices.Contains(accepted, opt.name) {
			return s, fmt.Errorf("sluice: %s does not apply to %s", opt.name, constructor)
		}
		if err := opt.apply(&s); err != nil {
			return s, fmt.Errorf("sluice: %s: %w", opt.name, err)
		}
	}
	s.clock = clock.New(s.now)
	return s, nil
}
