// Sluice shows what each rate-limiting algorithm would do to your traffic.
//
//	sluice replay --limit 100/m access.log
//	sluice simulate --limit 100/s
//
// Run either with --help for its flags.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/internal/report"
)

type commandLine struct {
	Replay   replayCommand   `cmd:"" help:"Run access logs through the limiters, on the logs' own clock."`
	Simulate simulateCommand `cmd:"" help:"Run built-in patterns of traffic through the limiters."`
}

type streams struct {
	in       io.Reader
	out, err io.Writer
}

const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	// The heap is nearly all times and keys, with no pointers. Collecting early costs little, and
	// keeps garbage from doubling the memory that a large log takes.
	debug.SetGCPercent(25)
	os.Exit(run(os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr}))
}

func run(args []string, std streams) int {
	showedHelp := false
	parser := kong.Must(&commandLine{},
		kong.Name("sluice"),
		kong.Description("See what each rate-limiting algorithm would do to your traffic."),
		kong.Writers(std.out, std.err),
		kong.Exit(func(int) { showedHelp = true }),
		kong.Vars{"patterns": patternNames()},
	)
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if showedHelp {
		return 0
	}
	if err == nil {
		err = command.Run(std)
	}
	if err == nil {
		return 0
	}
	// The library's error starts with "sluice:" too, which would then appear twice.
	message := strings.ReplaceAll(err.Error(), sluice.ErrInvalidRule.Error(), "invalid rule")
	_, _ = fmt.Fprintln(std.err, "sluice:", report.Printable(message))
	if _, isUsage := errors.AsType[*kong.ParseError](err); isUsage {
		return exitUsage
	}
	return exitFailed
}
