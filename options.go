package sluice

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/rulecache"
	"github.com/sluice/sluice/internal/step"
)

// An Option changes a default of [New], [NewKeyed] or [NewRegistry]. One that does not apply to its
// constructor is an error. A nil Option is ignored.
type Option func(*settings) error

type settings struct {
	constructor string
	now         func() time.Time
	maxKeys     int // 0 for as many as fit in the default memory
	ruleTTL     time.Duration
	striped     bool
	logger      *slog.Logger // nil for the default logger
}

func configure(constructor string, opts []Option) (settings, error) {
	s := settings{constructor: constructor, ruleTTL: rulecache.DefaultTTL}
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		changed := s // a copy, so that only an option puts the settings on the heap
		if err := opt(&changed); err != nil {
			return s, err
		}
		s = changed
	}
	return s, nil
}

// onlyFor returns an error unless the option is given to one of the constructors.
func (s *settings) onlyFor(option string, constructors ...string) error {
	if !slices.Contains(constructors, s.constructor) {
		return fmt.Errorf("sluice: %s does not apply to %s", option, s.constructor)
	}
	return nil
}

// WithClock makes a limiter take the time from now, for tests and replays. It is called only inside
// your own calls, and must be safe for concurrent use if those are concurrent.
//
// Time counts from the constructor's reading, for 25 years at least; an earlier reading counts as that
// one. Wait still sleeps on the standard timers, so test it with testing/synctest, which needs no option.
func WithClock(now func() time.Time) Option {
	return func(s *settings) error {
		if now == nil {
			return errors.New("sluice: WithClock: the function is nil")
		}
		s.now = now
		return nil
	}
}

// WithMaxKeys caps the keys that a [Keyed] or a [Registry] holds. The default is as many as fit in 256 MiB.
func WithMaxKeys(n int) Option {
	return func(s *settings) error {
		if n < 1 {
			return fmt.Errorf("sluice: WithMaxKeys: n is %d, and must be at least 1", n)
		}
		s.maxKeys = n
		return s.onlyFor("WithMaxKeys", "NewKeyed", "NewRegistry")
	}
}

// WithRuleTTL sets how long a [Registry] trusts an answer of ruleFor. The default is one minute.
func WithRuleTTL(d time.Duration) Option {
	return func(s *settings) error {
		if d <= 0 {
			return fmt.Errorf("sluice: WithRuleTTL: d is %v, and must be at least 1ns", d)
		}
		s.ruleTTL = min(d, step.Lifetime)
		return s.onlyFor("WithRuleTTL", "NewRegistry")
	}
}

// WithStripes lets [Limiter.Take] spend a hot limiter's allowances, as Allow does by default. Its Decision is then
// as of the last time that they were charged, and Remaining may be low by up to 1/64 of the capacity.
func WithStripes() Option {
	return func(s *settings) error {
		s.striped = true
		return s.onlyFor("WithStripes", "New")
	}
}

// WithLogger logs to logger in place of [slog.Default]. A [Registry] warns when ruleFor fails. A [Limiter] and
// a [Keyed] log each change of rule, at the level Debug.
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) error {
		s.logger = logger
		return nil
	}
}

func logRuleChange(logger *slog.Logger, from, to fmt.Stringer) {
	cmp.Or(logger, slog.Default()).Debug("sluice: the rule has changed", "from", from, "to", to)
}
