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
)

// waitLimit bounds every wait for a server. It is generous, since a busy machine must not fail a test.
const waitLimit = 30 * time.Second

// Server is one process, which ends with the test.
type Server struct {
	Addr string

	tb       testing.TB
	password string
	dir      string
	args     []string
	process  *exec.Cmd
	exited   chan struct{}
	admin    *connection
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

	for deadline := time.Now().Add(waitLimit); time.Now().Before(deadline); {
		// The log is read first so as never to connect to another process that took the port.
		if log := s.log(); strings.Contains(log, "Ready to accept") || strings.Contains(log, "Sentinel ID is") {
			if admin, err := dial(s.Addr, s.password); err == nil {
				s.admin = admin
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

// Port returns the port of Addr.
func (s *Server) Port() string { return s.Addr[strings.LastIndexByte(s.Addr, ':')+1:] }

// URL returns the server's URL, without any password.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Do runs a command that must succeed on this server: it follows no redirection. The reply is a string, an
// int64, nil, or a []any of those.
func (s *Server) Do(command ...string) any {
	s.tb.Helper()
	reply, err := s.admin.do(command...)
	require.NoError(s.tb, err, command)
	return reply
}

// Accepts reports whether a command succeeds.
func (s *Server) Accepts(command ...string) bool {
	_, err := s.admin.do(command...)
	return err == nil
}

// Int runs a command whose reply is a number.
func (s *Server) Int(command ...string) int64 {
	s.tb.Helper()
	return replyAs[int64](s.tb, s.Do(command...))
}

// Text runs a command whose reply is a string.
func (s *Server) Text(command ...string) string {
	s.tb.Helper()
	return replyAs[string](s.tb, s.Do(command...))
}

// Texts runs a command whose reply is a list of strings.
func (s *Server) Texts(command ...string) (texts []string) {
	s.tb.Helper()
	for _, item := range replyAs[[]any](s.tb, s.Do(command...)) {
		texts = append(texts, replyAs[string](s.tb, item))
	}
	return texts
}

func replyAs[T any](tb testing.TB, reply any) T {
	tb.Helper()
	typed, ok := reply.(T)
	require.True(tb, ok, "the reply %#v is not of type %T", reply, typed)
	return typed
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
		_ = s.admin.socket.Close() // the server has closed its end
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
	for deadline := time.Now().Add(waitLimit); !done(); time.Sleep(5 * time.Millisecond) {
		require.False(tb, time.Now().After(deadline), "gave up waiting until %s", what)
	}
}
