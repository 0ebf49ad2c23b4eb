package accesslog

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"
)

// A lineFormat finds the fields in a line that is a whole request. It is safe for concurrent use.
type lineFormat interface {
	split(line []byte, r *record) error
}

func isTooLong(line []byte) bool {
	return len(line) > MaxLine && len(bytes.TrimRight(line, "\r\n")) > MaxLine
}

// blockSize is small enough for a block to be still in the cache when it is parsed.
const blockSize = 128 << 10

// A blockReader splits a file into blocks of whole lines, for several goroutines.
type blockReader struct {
	mu    sync.Mutex
	data  io.Reader
	carry []byte // the start of a line that did not fit in the last block
	lines int    // returned so far
	done  bool
}

// next fills buffer, and returns it with the number of lines before it. At the end it is empty.
func (b *blockReader) next(buffer []byte) (block []byte, before int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.done {
		return nil, 0, nil
	}
	block, before = append(buffer[:0], b.carry...), b.lines
	for {
		start := len(block)
		block = slices.Grow(block, blockSize)[:start+blockSize]
		n, err := fill(b.data, block[start:])
		block = block[:start+n]
		if b.done = err != nil; errors.Is(err, io.EOF) {
			return block, before, nil
		} else if err != nil {
			return nil, 0, err
		}
		if cut := bytes.LastIndexByte(block[start:], '\n'); cut >= 0 {
			cut += start + 1
			b.carry = append(b.carry[:0], block[cut:]...)
			b.lines += bytes.Count(block[:cut], []byte{'\n'})
			return block[:cut], before, nil
		}
		if len(block) > MaxLine+len("\r") {
			b.done = true
			return nil, 0, &lineError{before + 1, ErrLongLine}
		}
	}
}

// fill is io.ReadFull, except that it distinguishes the end of a file from a truncated gzip stream.
func fill(r io.Reader, buffer []byte) (n int, err error) {
	for n < len(buffer) && err == nil {
		var more int
		more, err = r.Read(buffer[n:])
		n += more
	}
	return n, err
}

func (b *blockReader) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.done = true
}

// readLines gives each collector a goroutine. Of their errors it returns the one on the earliest line.
func readLines(data io.Reader, format lineFormat, collectors []*collector) error {
	blocks := &blockReader{data: data}
	errs := make([]error, len(collectors))
	var wg sync.WaitGroup
	for i, c := range collectors {
		wg.Go(func() {
			if errs[i] = c.readBlocks(blocks, format); errs[i] != nil {
				blocks.stop()
			}
		})
	}
	wg.Wait()
	return slices.MinFunc(errs, func(a, b error) int { return errorOrder(a) - errorOrder(b) })
}

func (c *collector) readBlocks(blocks *blockReader, format lineFormat) error {
	var r record
	for {
		block, number, err := blocks.next(c.buffer)
		if len(block) == 0 {
			return err
		}
		c.buffer = block
		for len(block) > 0 {
			line := block
			if end := bytes.IndexByte(block, '\n'); end >= 0 {
				line, block = block[:end], block[end+1:]
			} else {
				block = nil
			}
			number++
			if isTooLong(line) {
				return &lineError{number, ErrLongLine}
			}
			if line = trim(line); len(line) == 0 {
				continue
			}
			if err := format.split(line, &r); err != nil {
				c.skip(number, 1, err)
			} else if err := c.add(number, &r); err != nil {
				return err
			}
		}
		if err := c.flush(); err != nil {
			return err
		}
	}
}
