// Package script holds the Lua script that decides in Redis. It compiles rules for the script, encodes its
// requests, and turns its replies into decisions. It does no I/O.
package script

import (
	"crypto/sha1" //nolint:gosec // Redis names a script by its SHA-1.
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
)

//go:embed lua
var luaFiles embed.FS

// Source returns the one script that serves every verb and rule, and its SHA-1. The script is a constant
// for each kind's code, followed by the Lua files. Those of the general path are the body of a function, so that
// Redis builds what they define only when a request needs it.
var Source = sync.OnceValues(func() (source, sha string) {
	for _, kind := range spec.Kinds() {
		source += fmt.Sprintf("local %s = %d\n", constantOf(kind), kind.Code)
	}
	source += files("request", "fastpath", "machines") +
		"local function generalPath()\n" + files("member", "state", "convert", "kinds/*", "decide") + "return decide\nend\n" +
		files("batch")
	return source, fmt.Sprintf("%x", sha1.Sum([]byte(source))) //nolint:gosec // as above
})

func files(patterns ...string) (source string) {
	for _, pattern := range patterns {
		for _, name := range sluice.Must(fs.Glob(luaFiles, "lua/"+pattern+".lua")) {
			source += string(sluice.Must(luaFiles.ReadFile(name)))
		}
	}
	return source
}

// constantOf returns a kind's name in Lua, such as TOKEN_BUCKET.
func constantOf(kind *spec.Kind) string {
	return strings.ToUpper(strings.ReplaceAll(kind.Name, "-", "_"))
}

// implemented reports whether a file of lua/kinds registers an algorithm for the kind.
func implemented(kind *spec.Kind) bool {
	source, _ := Source()
	return strings.Contains(source, "algorithms["+constantOf(kind)+"]")
}
