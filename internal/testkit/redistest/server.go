// Package redistest starts real Redis servers for tests and benchmarks, on loopback and on free ports.
//
// It runs the redis-server on PATH, or the program that SLUICE_REDIS_SERVER names. If there is none, a
// test is skipped and says so; with CI=true it fails.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
)

// patience bounds every wait for a server. It is generous, since a busy machine must not fail a test.
const patience = 30 * time.Second

// Server is one process, which ends with the test.
type Server struct {
	Addr string

	tb       testing.TB
	password string
	dir      string
	args     []string
	process  *exec.Cmd
	exited   chan struct{}
	admin    valkey.Client
}

var announceSkip sync.Once

func program(tb testing.TB) string {
	tb.Helper()
	name := cmp.Or(os.Getenv("SLUICE_REDIS_SERVER"), "redis-server")
	path, err := exec.LookPath(name)
	if err == nil {
		return path
	}
	if os.Getenv("CI") == "true" {
		tb.Fatalf("CI must have a Redis server: %v", err)
	}
	announceSkip.Do(func() { fmt.Printf("SKIPPING everything that needs Redis: %s is not on PATH\n", name) })
	tb.Skipf("%s is not on PATH", name)
	return ""
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	require.NoError(tb, listener.Close())
	return listener.Addr().String()
}

// Start starts a server that keeps nothing on disk. Each setting is a line of its configuration file.
func Start(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	return start(tb, FreeAddr, nil, append([]string{`save ""`}, settings...))
}

func start(tb testing.TB, pickAddr func(testing.TB) string, flags, settings []string) *Server {
	tb.Helper()
	path := program(tb)
	s := &Server{tb: tb, dir: tb.TempDir()}
	tb.Cleanup(s.Kill)
	for _, setting := range settings {
		if password, ok := strings.CutPrefix(setting, "requirepass "); ok {
			s.password = password
		}
	}
	file := filepath.Join(s.dir, "server.conf")
	s.args = append([]string{path, file}, flags...)

	// Another process may take the port before the server does.
	var err error
	for range 3 {
		s.Addr = pickAddr(tb)
		text := fmt.Sprintf("bind 127.0.0.1\nport %s\nlogfile server.log\n%s\n", s.Port(), strings.Join(settings, "\n"))
		require.NoError(tb, os.WriteFile(file, []byte(text), 0o600))
		if err = s.run(); err == nil {
			break
		}
	}
	require.NoError(tb, err)
	return s
}

// run starts the process, and waits until it is the one that answers on the port.
func (s *Server) run() error {
	s.process = exec.CommandContext(context.Background(), s.args[0], s.args[1:]...) //nolint:gosec // The tester names the server.
	s.process.Dir = s.dir
	dieWithParent(s.process)
	if err := s.process.Start(); err != nil {
		s.process = nil
		return err
	}
	process, exited := s.process, make(chan struct{})
	s.exited = exited
	go func() {
		_ = process.Wait() // it ends by a signal
		close(exited)
	}()

	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		// The log is read first so as never to connect to a stranger who took the port.
		if log := s.log(); strings.Contains(log, "Ready to accept") || strings.Contains(log, "Sentinel ID is") {
			if client, err := s.dial(); err == nil {
				s.admin = client
				return nil
			}
		}
		select {
		case <-exited:
			return fmt.Errorf("the server ended:\n%s", s.log())
		case <-time.After(5 * time.Millisecond):
		}
	}
	s.Kill()
	return fmt.Errorf("the server did not come up:\n%s", s.log())
}

func (s *Server) log() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "server.log")) // empty until the server has begun
	return string(text)
}

func (s *Server) dial() (valkey.Client, error) {
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{s.Addr}, Password: s.password, ForceSingleClient: true, DisableCache: true, DisableRetry: true,
	})
	if err != nil && client != nil {
		client.Close()
	}
	return client, err
}

// Port returns the port of Addr.
func (s *Server) Port() string { return s.Addr[strings.LastIndexByte(s.Addr, ':')+1:] }

// URL returns the server's URL, without any password.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Client returns a new client with the default options, which is closed when the test ends.
func (s *Server) Client() valkey.Client {
	s.tb.Helper()
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{s.Addr}, Password: s.password})
	require.NoError(s.tb, err)
	s.tb.Cleanup(client.Close)
	return client
}

// Try runs a command on this very server.
func (s *Server) Try(command ...string) valkey.ValkeyResult {
	return s.admin.Do(context.Background(), s.admin.B().Arbitrary(command[0]).Args(command[1:]...).Build())
}

// Do is Try for a command that must succeed.
func (s *Server) Do(command ...string) valkey.ValkeyResult {
	s.tb.Helper()
	result := s.Try(command...)
	require.NoError(s.tb, result.Error(), command)
	return result
}

// Int runs a command whose reply is a number.
func (s *Server) Int(command ...string) int64 {
	s.tb.Helper()
	n, err := s.Do(command...).AsInt64()
	require.NoError(s.tb, err, command)
	return n
}

// Text runs a command whose reply is a string.
func (s *Server) Text(command ...string) string {
	s.tb.Helper()
	text, err := s.Do(command...).ToString()
	require.NoError(s.tb, err, command)
	return text
}

// Info returns the number that follows label in INFO, such as "used_memory:", or 0 if there is none.
func (s *Server) Info(label string) float64 {
	s.tb.Helper()
	_, rest, found := strings.Cut(s.Text("INFO", "all"), "\n"+label)
	if !found {
		return 0
	}
	n, err := strconv.ParseFloat(rest[:strings.IndexAny(rest, ",\r")], 64)
	require.NoError(s.tb, err, label)
	return n
}

// ScriptCalls returns how many script calls the server has received since it started.
func (s *Server) ScriptCalls() int {
	s.tb.Helper()
	return int(s.Info("cmdstat_evalsha:calls=") + s.Info("cmdstat_eval:calls="))
}

// Kill ends the process at once, as a crash does.
func (s *Server) Kill() {
	if s.process == nil {
		return
	}
	_ = s.process.Process.Kill() // it may have ended by itself
	<-s.exited
	s.process = nil
	if s.admin != nil {
		s.admin.Close()
	}
}

// Restart kills the server if it runs, and starts it again, empty, on the same port.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	require.NoError(s.tb, os.Remove(filepath.Join(s.dir, "server.log")))
	require.NoError(s.tb, s.run())
}

// Await polls until done reports true.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		require.False(tb, time.Now().After(deadline), "gave up waiting until %s", what)
	}
}
