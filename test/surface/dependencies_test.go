package surface

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

const userProgram = `package main

import (
	_ "` + rootModule + `"
	_ "` + rootModule + `/httplimit"
)

func main() {}
`

// newUserModule returns the directory of a module that imports only the root package and httplimit.
func newUserModule(t *testing.T) string {
	t.Helper()
	dir, root := t.TempDir(), sluice.Must(filepath.Abs(rootDir))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(userProgram), 0o600))

	// With the root's checksums, go mod tidy has no need to ask the checksum database.
	sums := sluice.Must(os.ReadFile(filepath.Join(root, "go.sum")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))

	runGo(t, dir, "mod", "init", "example.com/user")
	runGo(t, dir, "mod", "edit", "-replace", rootModule+"="+root)
	runGo(t, dir, "mod", "tidy")
	return dir
}

// A module in the user's build list can raise their own version of it, even if nothing of it is compiled.
func TestTheRootModuleBringsNoDependencyOfAnAdapter(t *testing.T) {
	modules := runGo(t, newUserModule(t), "list", "-m", "-f", "{{.Path}}", "all")
	require.Contains(t, modules, rootModule)
	for _, module := range modules {
		assert.NotRegexp(t, `grpc|protobuf|genproto|prometheus|opentelemetry|redis|valkey|golang\.org/x/net|gonum|plot`, module)
	}
}

func TestTheRootModuleCompilesOnlyXsyncAndXxhash(t *testing.T) {
	dir := newUserModule(t)
	want := []string{"example.com/user", "github.com/cespare/xxhash/v2", "github.com/puzpuzpuz/xsync/v3", rootModule}
	for _, platform := range []string{"linux/amd64", "linux/386", "darwin/arm64", "windows/amd64"} {
		goos, goarch, _ := strings.Cut(platform, "/")
		t.Setenv("GOOS", goos)
		t.Setenv("GOARCH", goarch)
		// A package of the standard library has no module.
		modules := runGo(t, dir, "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".")
		slices.Sort(modules)
		assert.Equal(t, want, slices.Compact(modules), platform)
	}
}
