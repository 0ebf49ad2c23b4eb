//go:build !linux

package redistest

import "os/exec"

func dieWithParent(*exec.Cmd) {}

// Freeze skips the test: freezing a server is written for Linux alone.
func (s *Server) Freeze() { s.tb.Skip("freezing a server needs Linux") }

// Thaw has nothing to undo.
func (s *Server) Thaw() {}
