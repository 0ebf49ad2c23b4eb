package sluice

import (
	"cmp"
	"context"
	"errors"
	"io"
)

// NewReader returns a reader that charges limiter one unit for each byte that it reads from r, and waits
// before handing the bytes over. Buffers may be larger than the burst. It follows changes of rule, and
// pauses while the rule is [Blocked].
//
// When ctx ends, or its deadline would be missed, Read returns the error of [Limiter.WaitN], with any
// bytes that it has already taken from r.
func NewReader(ctx context.Context, r io.Reader, limiter *Limiter) io.Reader {
	return &reader{throttle{ctx, limiter}, r}
}

// NewWriter returns a writer that waits for one unit of limiter for each byte, and then writes it to w.
// It splits a buffer that is larger than the burst, and otherwise behaves as [NewReader] does.
func NewWriter(ctx context.Context, w io.Writer, limiter *Limiter) io.Writer {
	return &writer{throttle{ctx, limiter}, w}
}

type throttle struct {
	ctx     context.Context
	limiter *Limiter
}

// chunk returns how many of size bytes to ask for at once, and blocks while the rule admits none.
func (t throttle) chunk(size int) (int, error) {
	if t.limiter == nil {
		return 0, errors.New("sluice: the stream's limiter is nil")
	}
	for t.ctx.Err() == nil {
		rule := t.limiter.cell.Load().Rule
		if rule.Capacity > 0 {
			return int(min(int64(size), rule.Capacity)), nil
		}
		if err := t.limiter.awaitChange(t.ctx, rule); err != nil {
			return 0, err
		}
	}
	return 0, t.ctx.Err()
}

// grant waits for some of size bytes, and returns how many.
func (t throttle) grant(size int) (int, error) {
	for {
		n, err := t.chunk(size)
		if err != nil {
			return 0, err
		}
		// What a window has left is lost when it ends, so use it up. A bucket keeps its remainder.
		if t.limiter.cell.Load().Rule.Buckets() == 0 {
			if left := t.limiter.Peek(0).Remaining; left > 0 {
				n = int(min(int64(n), left))
			}
		}
		// The chunk no longer fits if the rule changed during the wait.
		if err := t.limiter.WaitN(t.ctx, int64(n)); !errors.Is(err, ErrNeverFits) {
			return n, err
		}
	}
}

type reader struct {
	throttle
	source io.Reader
}

func (r *reader) Read(p []byte) (int, error) {
	size, err := r.chunk(len(p))
	if err != nil {
		return 0, err
	}
	read, readErr := r.source.Read(p[:size])
	for uncharged := read; uncharged > 0; {
		granted, err := r.grant(uncharged)
		if err != nil {
			return read, err
		}
		uncharged -= granted
	}
	return read, readErr
}

type writer struct {
	throttle
	sink io.Writer
}

func (w *writer) Write(p []byte) (written int, err error) {
	for written < len(p) {
		size, err := w.grant(len(p) - written)
		if err != nil {
			return written, err
		}
		n, err := w.sink.Write(p[written : written+size])
		written += n
		if n < size {
			w.limiter.Refund(int64(size - n))
			return written, cmp.Or(err, io.ErrShortWrite)
		}
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
