package redistest

import (
	"os/exec"
	"syscall"

	"github.com/stretchr/testify/require"
)

// dieWithParent keeps a test that panics or times out from leaving its server behind.
func dieWithParent(process *exec.Cmd) {
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// Freeze stops the process. Its port still accepts connections, and nothing answers.
func (s *Server) Freeze() { require.NoError(s.tb, s.process.Process.Signal(syscall.SIGSTOP)) }

// Thaw lets a frozen server go on.
func (s *Server) Thaw() { require.NoError(s.tb, s.process.Process.Signal(syscall.SIGCONT)) }
