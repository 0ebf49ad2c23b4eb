package conn

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// resumeGrace is how much later than a new connection an old one may be answered. A server that resumes after
// a pause answers both, in either order.
const resumeGrace = 100 * time.Millisecond

type dialFunc = func(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error)

// sockets tracks the connections of a [Dialer], so that those that are dead can be closed. After a lost NAT
// entry, or a failover behind one address, valkey-go would go on using one for more than ten seconds.
type sockets struct {
	dial dialFunc

	mu   sync.Mutex
	open map[*socket]struct{}
}

// socket is a connection that knows for how long it has waited for a reply.
type socket struct {
	net.Conn
	owner       *sockets
	dialAnother func(context.Context) (net.Conn, error)
	unanswered  atomic.Pointer[unanswered] // nil if nothing was written since the last read
}

type unanswered struct {
	since     time.Time
	nextCheck time.Duration // how long after since; it needs sockets.mu
}

func (s *sockets) dialAndTrack(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	dial := func(ctx context.Context) (net.Conn, error) { return s.dial(ctx, addr, dialer, config) }
	conn, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	tracked := &socket{Conn: conn, owner: s, dialAnother: dial}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[tracked] = struct{}{}
	return tracked, nil
}

// closeDead closes, in the background, each connection that stays silent while its address answers a new one.
// If the server itself is slow the connection is kept, since its late replies tell which charges were made. The
// checks back off exponentially, so that such a server gets few dials.
func (s *sockets) closeDead(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.open {
		if u := c.unanswered.Load(); u != nil && time.Since(u.since) >= u.nextCheck {
			u.nextCheck = 2 * time.Since(u.since)
			go c.closeIfDead(ctx, u)
		}
	}
}

func (c *socket) closeIfDead(ctx context.Context, u *unanswered) {
	ctx, cancel := context.WithTimeout(ctx, lateLimit)
	defer cancel()
	if !answers(ctx, c.dialAnother, ping) {
		return
	}
	if time.Sleep(resumeGrace); c.unanswered.Load() == u {
		_ = c.Close() // The client's read fails, and it dials again.
	}
}

func (c *socket) Write(b []byte) (int, error) {
	if c.unanswered.Load() == nil {
		c.unanswered.Store(&unanswered{since: time.Now(), nextCheck: lateProbeWait})
	}
	return c.Conn.Write(b)
}

func (c *socket) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if n > 0 {
		c.unanswered.Store(nil)
	}
	return n, err
}

func (c *socket) Close() error {
	c.owner.mu.Lock()
	delete(c.owner.open, c)
	c.owner.mu.Unlock()
	return c.Conn.Close()
}
