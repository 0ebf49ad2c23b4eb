package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) //nolint:gosec // a descriptor is a small number
}

// progress is a bar on a terminal, and nothing anywhere else. A failure to draw it is no reason to
// stop the work, so its errors are dropped.
type progress struct{ bar *progressbar.ProgressBar }

// newProgress shows a spinner if total is -1.
func newProgress(w io.Writer, description string, total int64, inBytes bool) *progress {
	if !isTerminal(w) || total == 0 {
		return &progress{}
	}
	return &progress{progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(w),
		progressbar.OptionSetDescription(description),
		progressbar.OptionShowBytes(inBytes),
		progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)}
}

func (p *progress) add(n int) {
	if p.bar != nil {
		_ = p.bar.Add(n)
	}
}

// Write counts the bytes.
func (p *progress) Write(data []byte) (int, error) {
	p.add(len(data))
	return len(data), nil
}

func (p *progress) close() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
