package redislimit

import (
	"time"

	"github.com/sluice/sluice/internal/clock"
)

// WithClock has the script take the time from now, and not from the server.
func WithClock(now func() time.Time) Option { return func(c *config) { c.testClock = now } }

// CacheRefusals turns the cache of refusals on or off. No call may be in flight.
func (l *Limiter) CacheRefusals(on bool) {
	if !on {
		l.refusals = nil
	} else if l.refusals == nil {
		l.refusals = newRefusalCache()
	}
}

// SkewLocalClock moves this machine's clock, and leaves the server's alone.
func (l *Limiter) SkewLocalClock(by time.Duration) {
	var skew time.Duration
	l.clock = clock.New(func() time.Time { return time.Now().Add(skew) })
	skew = by
}

// RedisKey returns the name in Redis of a limiter's key.
func RedisKey(name, key string) string {
	return (&store{prefix: keyPrefix(name)}).callOn(keyID(key)).Key
}

// FallbackKeys returns how many keys the fallback knows.
func (l *Limiter) FallbackKeys() int {
	l.fallback.mu.Lock()
	defer l.fallback.mu.Unlock()
	return len(l.fallback.records)
}
