package redislimit_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

// An example has no *testing.T with which to start a server, so it is run from here. On a busy machine
// it may time out and print its fallback's answer, and is then run again.
func TestExamples(t *testing.T) {
	server := redistest.Start(t)
	t.Setenv("REDIS_URL", server.URL())
	redistest.Await(t, "the examples print Redis's answers", func() bool {
		server.Do("FLUSHALL")
		output := sluice.Must(os.Create(filepath.Join(t.TempDir(), "output")))
		stdout := os.Stdout
		os.Stdout = output
		Example()
		ExampleOpenRegistry()
		os.Stdout = stdout
		require.NoError(t, output.Close())
		return string(sluice.Must(os.ReadFile(output.Name()))) == "true 199 <nil>\ntrue 9 <nil>\n"
	})
}
