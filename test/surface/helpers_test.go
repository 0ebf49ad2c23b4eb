package surface

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	rootModule = "github.com/sluice/sluice"
	rootDir    = "../.."
)

// runGo runs the go command in dir, outside the workspace, and returns the lines that it prints.
func runGo(t *testing.T, dir string, args ...string) []string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir, command.Env, command.Stderr = dir, append(os.Environ(), "GOWORK=off"), t.Output()
	output, err := command.Output()
	require.NoError(t, err, "go %s", strings.Join(args, " "))
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
}
