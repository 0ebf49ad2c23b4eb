package bench

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	juju "github.com/juju/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

// copyBurst is the size of io.Copy's buffer, and so the smallest burst with which x/time/rate accepts a write.
const copyBurst = 32 << 10

// A copier is one implementation of a limited copy.
type copier struct {
	name string
	copy func(q quota, from io.Reader) (int64, error)
}

var copiers = []copier{
	{"sluice", func(q quota, from io.Reader) (int64, error) {
		return io.Copy(sink{}, sluice.NewReader(ctx, from, sluice.Must(sluice.New(tokenBucket(q)))))
	}},
	{"sluice-writer", func(q quota, from io.Reader) (int64, error) {
		return io.Copy(sluice.NewWriter(ctx, sink{}, sluice.Must(sluice.New(tokenBucket(q)))), from)
	}},
	{timeRate.name, func(q quota, from io.Reader) (int64, error) {
		return io.Copy(rateSink{newRate(q)}, from)
	}},
	{jujuBucket.name, func(q quota, from io.Reader) (int64, error) {
		return io.Copy(sink{}, juju.Reader(from, newJuju(q)))
	}},
}

// sink is io.Discard without its ReadFrom, which would choose a buffer of its own.
type sink struct{}

func (sink) Write(p []byte) (int, error) { return len(p), nil }

type rateSink struct{ limiter *rate.Limiter }

func (s rateSink) Write(p []byte) (int, error) { return len(p), s.limiter.WaitN(ctx, len(p)) }

// zeros is a reader that gives more than one burst, and then ends at a deadline.
type zeros struct {
	until time.Time
	given int64
}

func (z *zeros) Read(p []byte) (int, error) {
	if z.given > copyBurst && time.Now().After(z.until) {
		return 0, io.EOF
	}
	clear(p)
	z.given += int64(len(p))
	return len(p), nil
}

// BenchmarkCopy reports how much of its rate a limited io.Copy reaches, after its first burst.
func BenchmarkCopy(b *testing.B) {
	var rows []harness.Row
	for _, megabytes := range []int64{1, 1000} {
		q := quota{Limit: megabytes * million, Per: time.Second, Burst: copyBurst}
		for _, c := range copiers {
			sampler := func(length time.Duration) (harness.Sample, error) {
				watch := startStopwatch()
				copied, copyErr := c.copy(q, &zeros{until: watch.start.Add(length)})
				sample, err := watch.paced(c.name, copied-copyBurst, q.Limit)
				return sample, errors.Join(copyErr, err)
			}
			rows = append(rows, harness.Row{
				Name:  fmt.Sprintf("megabytes=%d/impl=%s", megabytes, c.name),
				Build: func() harness.Sampler { return sampler },
			})
		}
	}
	harness.CompareOnAllCores(b, rows...)
}
