package http_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

// serverLoop runs requests through net/http's server, on connections in memory. So it counts what
// the server spends on copying, sorting and writing a middleware's headers, and no system call.
func serverLoop(b *testing.B, handler http.Handler) harness.Loop {
	b.Helper()
	incoming := make(listener)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(incoming) }()
	b.Cleanup(func() { _ = server.Close() })

	return func(first, n int) int {
		client := first % clients
		c := &conn{
			Reader: strings.NewReader(strings.Repeat("GET / HTTP/1.1\r\nHost: example.com\r\n\r\n", n-1) +
				"GET / HTTP/1.1\r\nHost: example.com\r\nConnection: close\r\n\r\n"),
			peer:   &net.TCPAddr{IP: net.IPv4(198, 18, byte(client/250), byte(client%250+1)), Port: 40000},
			closed: make(chan int, 2),
		}
		incoming <- c
		return <-c.closed
	}
}

type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) {
	if c, ok := <-l; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l listener) Close() error { close(l); return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{} }

// conn gives the server its requests, and tells how many were answered 200 when it is closed.
type conn struct {
	io.Reader

	peer     net.Addr
	admitted int
	closed   chan int
}

func (c *conn) Write(response []byte) (int, error) {
	if bytes.HasPrefix(response, []byte("HTTP/1.1 200")) {
		c.admitted++
	}
	return len(response), nil
}

func (c *conn) Close() error                   { c.closed <- c.admitted; return nil }
func (c *conn) RemoteAddr() net.Addr           { return c.peer }
func (*conn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*conn) SetDeadline(time.Time) error      { return nil }
func (*conn) SetReadDeadline(time.Time) error  { return nil }
func (*conn) SetWriteDeadline(time.Time) error { return nil }

// Read never reports the end of the requests, on which the server would cancel those that it has yet to serve.
// The last request closes the connection.
func (c *conn) Read(p []byte) (int, error) {
	n, _ := c.Reader.Read(p)
	return n, nil
}
