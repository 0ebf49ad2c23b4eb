package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// samples returns six lines whose median is ns.
func samples(name string, ns float64) string {
	var lines strings.Builder
	for _, off := range []float64{-0.3, -0.2, -0.1, 0.1, 0.2, 0.3} {
		fmt.Fprintf(&lines, "Benchmark%s\t1000\t%g ns/op\n", name, ns+off)
	}
	return lines.String()
}

func TestThePageFollowsTheFigures(t *testing.T) {
	const admit, refuse = "Allow/rule=token-bucket/path=hot/impl=", "Allow/rule=token-bucket/path=refuse/impl="
	path := filepath.Join(t.TempDir(), "raw.txt")
	require.NoError(t, os.WriteFile(path, []byte("cpu: Abacus\nSkipped: Redis: no server\n\nclock: default\n"+
		samples(admit+"sluice", 10)+samples(admit+"mutex-tuned", 8)+samples(admit+"juju", 50)+samples(admit+"uber", 60)+
		samples("Allow/rule=token-bucket/path=exact/impl=sluice", 14)+samples("Allow/rule=fixed-window/path=hot/impl=sluice-exact", 17)+
		samples(refuse+"sluice", 30)+samples(refuse+"mutex-tuned", 29.9)+samples(refuse+"juju", 20)+
		samples(admit+"sluice-2", 20)+samples(admit+"juju-2", 250)+
		"\nclock: portable\n"+samples(admit+"sluice", 25)+samples(admit+"juju", 50)), 0o600))

	files, err := generate(path)
	require.NoError(t, err)
	readme := string(files["README.md"])
	for _, want := range []string{
		"Measured on Abacus",
		"| Skipped | Redis: no server |",
		"| 1 | token-bucket | hot | 10 | – | 8 | 50 (juju) | **5.00×** |",
		"| 2 | token-bucket | hot | 20 | – | – | 250 (juju) | **12.50×** |",
		"| 1 | token-bucket | hot | 25 | 50 (juju) | **2.00×** |",
		"| Allow, refusing: token-bucket | 1 | juju | 0.67× the speed | ≥ 4× the speed |",
		"| – | 10 | 14 |\n", // a rule's hot and exact times
		"| – | – | 17 |\n",
		"The hot figures apply only to",
		"Of 4 comparisons we lose 1, and are behind within the noise in 0 more.",
		"path=refuse | 1 | ns/op | sluice: 30 | juju: 20 | 1.50× |",
		"Of 2 comparisons we lose 1, and are behind within the noise in 1 more.",
		"path=hot | 1 | ns/op | sluice: 10 | mutex-tuned: 8 | 1.25× |",
		notMeasured,
	} {
		assert.Contains(t, readme, want)
	}
	assert.NotContains(t, readme, "NaN")
	assert.NotContains(t, readme, "hot: token-bucket | 2 | juju", "a target that is met is no loss")
	assert.Contains(t, string(files["survey.md"]), "| Allow, hot: token-bucket | 2 | juju | 12.50× the speed | ≥ 12× the speed |")

	images := regexp.MustCompile(`!\[.*?\]\((.*?)\)`).FindAllStringSubmatch(readme, -1)
	require.NotEmpty(t, images)
	for _, image := range images {
		assert.Contains(t, string(files[image[1]]), "<svg")
	}

	again, err := generate(path)
	require.NoError(t, err)
	assert.Equal(t, files, again, "the same raw file gives the same pages")
}

func TestAFileWithNoResultsIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raw.txt")
	require.NoError(t, os.WriteFile(path, []byte("PASS\n"), 0o600))
	_, err := generate(path)
	require.ErrorContains(t, err, "no benchmark results")
}
