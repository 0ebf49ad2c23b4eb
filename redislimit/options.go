package redislimit

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice/internal/rulecache"
)

// DefaultTimeout is how long Redis may be silent, unless [WithTimeout] says otherwise.
const DefaultTimeout = 100 * time.Millisecond

// FailurePolicy says what answers a call while Redis is unavailable.
type FailurePolicy int

const (
	// FallBack decides in local memory. It starts from what this machine last heard of each key, takes this
	// machine's share of the rule, and charges Redis afterwards. It is the default.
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
	connectionConfig
	policy         FailurePolicy
	share          *int // nil to count the machines
	withLeases     bool
	noRefusalCache bool
	logger         *slog.Logger // nil for slog.Default, as it is at the time
	maxKeys        *int
	ruleTTL        time.Duration
	testClock      func() time.Time // set only by tests, in place of the server's clock and the local one
}

// connectionConfig is what the limits of one [Connection] have in common.
type connectionConfig struct {
	timeout       time.Duration
	hook          func(error)
	adjustClient  []func(*valkey.ClientOption)
	oneKeyPerCall bool
	given         bool // whether an option has set any of these
}

func defaults() config {
	return config{connectionConfig: connectionConfig{timeout: DefaultTimeout}, ruleTTL: rulecache.DefaultTTL}
}

func (c *config) configure(opts []Option) error {
	c.given = false
	for _, opt := range opts {
		if opt != nil {
			opt(c)
		}
	}
	switch {
	case c.timeout <= 0 || c.timeout > time.Hour:
		return fmt.Errorf("redislimit: WithTimeout(%v): it must be positive, and at most an hour", c.timeout)
	case c.policy < FallBack || c.policy > ReturnError:
		return fmt.Errorf("redislimit: WithFailurePolicy(%d): there is no such policy", c.policy)
	case c.share != nil && *c.share < 1:
		return fmt.Errorf("redislimit: WithFallbackShare(%d): there must be at least 1 machine", *c.share)
	case c.share != nil && *c.share > 1 && c.policy != FallBack:
		return errors.New("redislimit: WithFallbackShare needs the failure policy FallBack")
	case c.maxKeys != nil && *c.maxKeys < 1:
		return fmt.Errorf("redislimit: WithMaxKeys(%d): it must be positive", *c.maxKeys)
	case c.ruleTTL <= 0:
		return fmt.Errorf("redislimit: WithRuleTTL(%v): it must be positive", c.ruleTTL)
	}
	return nil
}

// keyCap returns the cap of WithMaxKeys, or 0.
func (c *config) keyCap() int { return *cmp.Or(c.maxKeys, new(0)) }

// WithTimeout sets how long Redis may be silent before an outage begins. While Redis is answering earlier
// calls, a call waits for up to 20 timeouts. It waits for 5 if Redis answers only later ones, and for the first connection.
func WithTimeout(d time.Duration) Option { return func(c *config) { c.timeout, c.given = d, true } }

// WithFailurePolicy sets what answers a call during an outage.
func WithFailurePolicy(policy FailurePolicy) Option { return func(c *config) { c.policy = policy } }

// WithFallbackShare sets how many machines share the rule during an outage, in place of the number that Redis
// has counted. It also holds for a machine that has never reached Redis.
func WithFallbackShare(machines int) Option { return func(c *config) { c.share = &machines } }

// WithOneKeyPerCall keeps each script call to one client's key, for a proxy that shards by a call's first key
// and does not refuse a call that has none. It costs Redis more.
func WithOneKeyPerCall() Option { return func(c *config) { c.oneKeyPerCall, c.given = true, true } }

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
func WithOutageHook(hook func(cause error)) Option {
	return func(c *config) { c.hook, c.given = hook, true }
}

// WithClientOptions lets adjust change the options that [Open] has read from its URL: for a private
// certificate authority, say, or rotating credentials.
func WithClientOptions(adjust func(*valkey.ClientOption)) Option {
	return func(c *config) {
		if adjust != nil {
			c.adjustClient, c.given = append(c.adjustClient, adjust), true
		}
	}
}

// WithMaxKeys caps what is kept in local memory: the keys that the fallback knows, 250,000 by default, and a
// Registry's rules, by default as many as fit in 256 MiB.
func WithMaxKeys(n int) Option { return func(c *config) { c.maxKeys = &n } }

// WithRuleTTL is [sluice.WithRuleTTL]: how long a [Registry] trusts ruleFor's answer.
func WithRuleTTL(d time.Duration) Option { return func(c *config) { c.ruleTTL = d } }
