package redistest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Relay is the network between clients and a server on loopback: it can delay, lose and redirect their traffic.
type Relay struct {
	Addr string

	target               atomic.Pointer[string]
	roundTrip, dialDelay atomic.Int64
	filter               atomic.Pointer[Filter]

	mu      sync.Mutex
	sockets map[net.Conn]bool
}

// A Filter sees each piece of traffic as it enters a [Relay], and returns what to pass on. If that is nil the
// connection is closed.
type Filter func(piece []byte, toServer bool) []byte

// StartRelay starts a relay to the address, which ends with the test.
func StartRelay(tb testing.TB, target string) *Relay {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	return startRelay(tb, listener, target)
}

// StartTLS starts a relay that puts TLS in front of a server, which may have been built without it. It also
// returns the authority that signed its certificate.
func StartTLS(tb testing.TB, target string) (*Relay, *x509.CertPool) {
	tb.Helper()
	certified := httptest.NewTLSServer(nil) // only for its certificate, which names 127.0.0.1
	certified.Close()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", certified.TLS)
	require.NoError(tb, err)
	authority := x509.NewCertPool()
	authority.AddCert(certified.Certificate())
	return startRelay(tb, listener, target), authority
}

func startRelay(tb testing.TB, listener net.Listener, target string) *Relay {
	tb.Helper()
	r := &Relay{Addr: listener.Addr().String(), sockets: map[net.Conn]bool{}}
	r.Redirect(target)
	tb.Cleanup(func() {
		require.NoError(tb, listener.Close())
		r.HangUp()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.serve(client)
		}
	}()
	return r
}

// SetRoundTrip delays what enters the relay from now on, by half of d each way.
func (r *Relay) SetRoundTrip(d time.Duration) { r.roundTrip.Store(int64(d)) }

// SetDialDelay holds each new connection for d, and for one round trip as TCP's handshake would.
func (r *Relay) SetDialDelay(d time.Duration) { r.dialDelay.Store(int64(d)) }

// SetFilter sets the filter, or with nil removes it.
func (r *Relay) SetFilter(filter Filter) { r.filter.Store(&filter) }

// Redirect sends new connections to another address, as a DNS name does after a failover. Open ones stay.
func (r *Relay) Redirect(target string) { r.target.Store(&target) }

// HangUp closes every open connection.
func (r *Relay) HangUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for socket := range r.sockets {
		_ = socket.Close() // it may be closed already
	}
	clear(r.sockets)
}

func (r *Relay) serve(client net.Conn) {
	r.mu.Lock()
	r.sockets[client] = true
	r.mu.Unlock()
	time.Sleep(time.Duration(r.dialDelay.Load() + r.roundTrip.Load()))
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", *r.target.Load())
	if err != nil {
		_ = client.Close()
		return
	}
	go r.copy(server, client, true)
	r.copy(client, server, false)
}

func (r *Relay) copy(to io.WriteCloser, from io.Reader, toServer bool) {
	type piece struct {
		bytes []byte
		due   time.Time
	}
	pieces := make(chan piece, 4096)
	defer close(pieces)
	go func() {
		for p := range pieces {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.bytes) // The other direction notices a closed connection.
		}
		_ = to.Close()
	}()

	for buffer := make([]byte, 1<<16); ; {
		n, err := from.Read(buffer)
		bytes := append([]byte{}, buffer[:n]...)
		if filter := r.filter.Load(); n > 0 && filter != nil && *filter != nil {
			bytes = (*filter)(bytes, toServer)
		}
		if bytes == nil || n == 0 && err != nil {
			return
		}
		pieces <- piece{bytes, time.Now().Add(time.Duration(r.roundTrip.Load() / 2))}
	}
}
