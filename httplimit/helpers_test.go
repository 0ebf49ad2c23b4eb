package httplimit_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
)

const (
	client     = "192.0.2.1"
	clientPeer = client + ":1234"
	proxyPeer  = "10.0.0.1:1234"
)

var (
	ok         = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	trustProxy = httplimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/8"))
)

// record sends one request straight to handler, so it works inside a synctest bubble.
func record(ctx context.Context, handler http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", http.NoBody))
	return w
}

func statusOf(ctx context.Context, handler http.Handler) int { return record(ctx, handler).Code }

// site is a real server on loopback. Its listener reports the peer that the test chooses,
// as a PROXY protocol listener would, so tests can come from any address without leaving the machine.
type site struct {
	net.Listener

	t      *testing.T
	server *httptest.Server
	peer   atomic.Value
}

func serve(t *testing.T, handler http.Handler) *site {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	s := &site{Listener: server.Listener, t: t, server: server}
	s.peer.Store(clientPeer)
	server.Listener = s
	server.Config.MaxHeaderBytes = 2 << 20
	server.Config.SetKeepAlivesEnabled(false)
	server.Start()
	t.Cleanup(server.Close)
	return s
}

func limited(t *testing.T, store sluice.Store, opts ...httplimit.Option) *site {
	t.Helper()
	return serve(t, httplimit.Middleware(store, opts...)(ok))
}

func (s *site) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	peer, _ := s.peer.Load().(string)
	return namedConn{conn, peerName(peer)}, nil
}

type namedConn struct {
	net.Conn

	peer peerName
}

func (c namedConn) RemoteAddr() net.Addr { return c.peer }

type peerName string

func (peerName) Network() string  { return "tcp" }
func (p peerName) String() string { return string(p) }

type answer struct {
	status int
	header http.Header
	body   string
}

func (s *site) from(peer string) *site {
	s.peer.Store(peer)
	return s
}

// get takes header lines as name, value, name, value.
func (s *site) get(path string, header ...string) answer {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.server.URL+path, http.NoBody)
	require.NoError(s.t, err)
	for i := 0; i < len(header); i += 2 {
		request.Header.Add(header[i], header[i+1])
	}
	response, err := s.server.Client().Do(request)
	require.NoError(s.t, err)
	defer func() { require.NoError(s.t, response.Body.Close()) }()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

// passes returns how many of n requests are answered 200.
func (s *site) passes(n int, path string, header ...string) (passed int) {
	s.t.Helper()
	for range n {
		if s.get(path, header...).status == http.StatusOK {
			passed++
		}
	}
	return passed
}
