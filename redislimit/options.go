package redislimit

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/rulecache"
)

// DefaultTimeout is how long a call waits for Redis, unless [WithTimeout] says otherwise.
const DefaultTimeout = 100 * time.Millisecond

// FailurePolicy says what answers a call while Redis is unavailable.
type FailurePolicy int

const (
	// FallBack applies the rule in local memory. N machines then admit N times the limit, unless
	// [WithFallbackShare] gives each its share. It is the default.
	FallBack FailurePolicy = iota

	// AdmitAll admits every request that could ever fit the rule.
	AdmitAll

	// RefuseAll refuses every request, with a RetryAfter of one second.
	RefuseAll

	// ReturnError returns an error that wraps [ErrUnavailable].
	ReturnError
)

// An Option configures a [Limiter] or a [Registry]. A nil Option is ignored.
type Option func(*config)

const maxNameLength = 128

type config struct {
	name           string
	timeout        time.Duration
	policy         FailurePolicy
	machines       int64
	withLeases     bool
	noRefusalCache bool
	logger         *slog.Logger // nil for slog.Default, as it is at the time
	hook           func(error)
	adjustClient   []func(*valkey.ClientOption)
	maxKeys        int
	ruleTTL        time.Duration
	forFallback    []sluice.Option  // The fallback's constructor also checks them.
	testClock      func() time.Time // set only by tests, in place of the server's clock and the local one
}

func (c *config) configure(opts []Option) error {
	c.timeout, c.machines, c.ruleTTL = DefaultTimeout, 1, rulecache.DefaultTTL
	for _, opt := range opts {
		if opt != nil {
			opt(c)
		}
	}
	c.forFallback = append(c.forFallback, sluice.WithLogger(c.logger))
	switch {
	case c.name == "" || len(c.name) > maxNameLength:
		return fmt.Errorf("redislimit: the name must be 1 to %d bytes long, not %d", maxNameLength, len(c.name))
	case c.timeout <= 0 || c.timeout > time.Hour:
		return fmt.Errorf("redislimit: WithTimeout(%v): it must be positive, and at most an hour", c.timeout)
	case c.policy < FallBack || c.policy > ReturnError:
		return fmt.Errorf("redislimit: WithFailurePolicy(%d): there is no such policy", c.policy)
	case c.machines < 1:
		return fmt.Errorf("redislimit: WithFallbackShare(%d): there must be at least 1 machine", c.machines)
	case c.machines > 1 && c.policy != FallBack:
		return errors.New("redislimit: WithFallbackShare needs the failure policy FallBack")
	}
	return nil
}

// WithTimeout sets how long a call waits for Redis. A call that waits longer begins an outage.
func WithTimeout(d time.Duration) Option { return func(c *config) { c.timeout = d } }

// WithFailurePolicy sets what answers a call during an outage.
func WithFailurePolicy(policy FailurePolicy) Option { return func(c *config) { c.policy = policy } }

// WithFallbackShare gives this machine one share of the rule during an outage, so that the given
// number of machines together keep to about the whole. No share of a Burst, a Capacity or a window's
// Limit is less than 1.
func WithFallbackShare(machines int) Option { return func(c *config) { c.machines = int64(machines) } }

// WithLeases serves the hot keys of a TokenBucket from units taken in advance, with no call to Redis.
//
// A key is hot from 16 calls in 100 ms on this machine. A lease is sized to that demand, is at most
// Burst/8, and lasts 100 ms. Counted from the start, all machines together never pass
// Burst + Limit·t/Per; any other span may pass it by the leases outstanding when it begins. A machine
// may be refused while another holds units unspent.
func WithLeases() Option { return func(c *config) { c.withLeases = true } }

// WithoutRefusalMemory turns off the cache of refusals, so a request goes to Redis even if Redis has just
// refused it. Another machine's Refund or Reset is then seen at once, and a flood from one client reaches Redis.
func WithoutRefusalMemory() Option { return func(c *config) { c.noRefusalCache = true } }

// WithLogger sets where outages and the failures of ruleFor are logged, in place of [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(c *config) { c.logger = logger } }

// WithOutageHook sets a function to call with the cause when an outage begins, and with nil when it ends.
// The calls come in order, one at a time, and no request waits for them.
func WithOutageHook(hook func(cause error)) Option { return func(c *config) { c.hook = hook } }

// WithClientOptions lets adjust change the options that [Open] has read from its URL: for a private
// certificate authority, say, or rotating credentials.
func WithClientOptions(adjust func(*valkey.ClientOption)) Option {
	return func(c *config) {
		if adjust != nil {
			c.adjustClient = append(c.adjustClient, adjust)
		}
	}
}

// WithMaxKeys is [sluice.WithMaxKeys] for what is kept in local memory: the fallback's keys, and a
// Registry's rules.
func WithMaxKeys(n int) Option {
	return func(c *config) { c.maxKeys, c.forFallback = n, append(c.forFallback, sluice.WithMaxKeys(n)) }
}

// WithRuleTTL is [sluice.WithRuleTTL]: how long a [Registry] trusts ruleFor's answer.
func WithRuleTTL(d time.Duration) Option {
	return func(c *config) { c.ruleTTL, c.forFallback = d, append(c.forFallback, sluice.WithRuleTTL(d)) }
}
