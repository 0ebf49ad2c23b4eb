package sluice_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The module requires gRPC, Prometheus and a Redis client. Those who do not use them must not
// compile them, on any platform.
func TestImportsCompileOnlyXsyncAndXxhash(t *testing.T) {
	const self = "github.com/sluice/sluice"
	want := []string{"github.com/cespare/xxhash/v2", "github.com/puzpuzpuz/xsync/v3", self}
	for _, platform := range []string{"linux/amd64", "linux/386", "darwin/arm64", "windows/amd64"} {
		goos, goarch, _ := strings.Cut(platform, "/")
		// A package of the standard library has no module.
		list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", self, self+"/httplimit")
		list.Env = append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch)
		list.Stderr = t.Output()
		modules, err := list.Output()
		require.NoError(t, err)
		assert.Equal(t, want, slices.Compact(slices.Sorted(strings.FieldsSeq(string(modules)))), platform)
	}
}
