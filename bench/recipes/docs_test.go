package recipes_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachRecipeInTheDocsIsPartOfAnExample(t *testing.T) {
	read := func(path ...string) string {
		text, err := os.ReadFile(filepath.Join(append([]string{"..", ".."}, path...)...))
		require.NoError(t, err)
		return string(text)
	}
	words := func(code string) string { return strings.Join(strings.Fields(code), " ") }

	var examples strings.Builder
	for _, folder := range []string{"httplimit", "grpclimit", "promlimit", "bench/recipes"} {
		examples.WriteString(words(read(folder, "example_test.go")))
	}
	goBlock := regexp.MustCompile("(?s)```go\\s(.*?)```")
	for _, page := range []string{"http.md", "grpc.md", "metrics.md"} {
		blocks := goBlock.FindAllStringSubmatch(read("docs", page), -1)
		require.NotEmpty(t, blocks, page)
		for _, block := range blocks {
			if !strings.Contains(examples.String(), words(block[1])) {
				assert.Fail(t, "no example has this code", "%s:\n%s", page, block[1])
			}
		}
	}
}
