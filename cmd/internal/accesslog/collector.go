package accesslog

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/sluice/sluice/cmd/internal/arrivals"
)

type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }
func (e *lineError) Unwrap() error { return e.err }

// errorOrder ranks errors by line, then those that have no line, then nil.
func errorOrder(err error) int {
	if e, ok := errors.AsType[*lineError](err); ok {
		return e.line
	} else if err != nil {
		return math.MaxInt - 1
	}
	return math.MaxInt
}

// quote makes text from a file short, and safe to print.
func quote(text []byte) string {
	if len(text) > maxTimeText {
		return strconv.Quote(string(text[:maxTimeText])) + "..."
	}
	return strconv.Quote(string(text))
}

// A collector turns one goroutine's records into requests, and counts the lines that it cannot read.
type collector struct {
	builder *arrivals.Builder
	batch   arrivals.Batch
	times   timeParser
	keys    keyMaker
	buffer  []byte
	lineCounts
}

// lineCounts describes one file.
type lineCounts struct {
	requests, skipped int
	firstSkip         *lineError
}

func (t *lineCounts) merge(other lineCounts) {
	t.requests += other.requests
	t.skipped += other.skipped
	if t.firstSkip == nil || other.firstSkip != nil && other.firstSkip.line < t.firstSkip.line {
		t.firstSkip = other.firstSkip
	}
}

func (t *lineCounts) skip(line, count int, reason error) {
	t.skipped += count
	if t.firstSkip == nil {
		t.firstSkip = &lineError{line, reason}
	}
}

// batchSize amortises the cost of the Builder's lock.
const batchSize = 4096

// add returns an error only if the reading must stop.
func (c *collector) add(line int, r *record) error {
	at, err := c.times.parse(trim(r.time))
	if err != nil {
		// Skipping these would drop some days, or some hours, and keep the others.
		stop := errors.Is(err, errAmbiguousDay) || errors.Is(err, errZoneName)
		if stop || c.firstSkip == nil {
			err = fmt.Errorf("%s %w", quote(r.time), err)
		}
		if stop {
			return &lineError{line, err}
		}
		c.skip(line, 1, err)
		return nil
	}
	key, err := c.keys.key(r)
	if err != nil {
		c.skip(line, 1, err)
		return nil
	}
	c.requests++
	if c.batch.Add(at, key); c.batch.Len() == batchSize {
		return c.flush()
	}
	return nil
}

func (c *collector) flush() error { return c.builder.Take(&c.batch) }
