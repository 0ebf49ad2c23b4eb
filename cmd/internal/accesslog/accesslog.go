// Package accesslog reads the time and the client of each request from web servers' logs: Common and
// Combined logs, JSON lines, and CSV or TSV, plain or gzipped. It finds each file's format itself.
package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/internal/addrkey"
)

// MaxLine is the length of the longest line, in bytes, without its ending.
const MaxLine = 1 << 20

// ErrLongLine means that a line is longer than [MaxLine].
var ErrLongLine = errors.New("it is longer than 1 MiB")

// Options says how to read requests.
type Options struct {
	Key       Key
	Grouping  addrkey.Grouping // must be valid
	Proxies   addrkey.Networks // proxies to skip in a forwarded list; the peer always counts as one
	TimeField string           // "" finds it by its name
	TimeUnit  time.Duration    // what a number counts: 1 s, ms, µs or ns, or SpreadsheetDays; 0 infers it from the size
	DateOrder DateOrder

	// MaxRequests is the most to read from all files together. One more is [arrivals.ErrTooMany].
	MaxRequests int
}

func (o *Options) timeParser() timeParser { return timeParser{order: o.DateOrder, unit: o.TimeUnit} }

// Log is what was read.
type Log struct {
	*arrivals.Table
	Skipped   int      // unreadable lines; blank ones, and a table's title and header, are not counted
	FirstSkip Skip     // if there are any
	Empty     []string // files that hold nothing at all, as a log does when it has just been rotated
	Forwarded int      // requests whose key came from a forwarded address
}

// Skip is an unreadable line.
type Skip struct {
	File   string
	Line   int
	Reason string
}

// Reader gathers any number of files into one Log.
type Reader struct {
	opts       Options
	builder    *arrivals.Builder
	collectors []*collector
	sample     bytes.Buffer
	log        Log
}

// maxParsers is about how many parsers the reading of blocks, which is serial, can keep busy.
const maxParsers = 6

// NewReader returns a Reader that has read nothing yet.
func NewReader(opts Options) *Reader {
	r := &Reader{opts: opts, builder: arrivals.NewBuilder(opts.MaxRequests)}
	for range min(runtime.GOMAXPROCS(0), maxParsers) {
		r.collectors = append(r.collectors, &collector{builder: r.builder, times: opts.timeParser(), keys: keyMaker{Options: &r.opts}})
	}
	return r
}

// Read adds one file. A file with lines, none of them readable, is an error. After an error the
// Reader is of no further use.
func (r *Reader) Read(name string, file io.Reader) error {
	err := r.read(file)
	if errors.Is(err, errEmpty) {
		r.log.Empty = append(r.log.Empty, name)
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	var total lineCounts
	for _, c := range r.collectors {
		total.merge(c.lineCounts)
		c.lineCounts = lineCounts{}
	}
	switch {
	case total.requests == 0 && total.skipped == 0:
		r.log.Empty = append(r.log.Empty, name)
	case total.requests == 0:
		return fmt.Errorf("%s: no readable line: %w", name, total.firstSkip)
	case total.skipped > 0 && r.log.Skipped == 0:
		r.log.FirstSkip = Skip{name, total.firstSkip.line, total.firstSkip.err.Error()}
	}
	r.log.Skipped += total.skipped
	return nil
}

// Log returns all that was read, which must be at least one request. The Reader cannot be used afterwards.
func (r *Reader) Log() (Log, error) {
	if r.log.Table = r.builder.Table(); r.log.Requests() == 0 {
		return Log{}, errors.New("no readable line: the input is empty, or only a header")
	}
	for _, c := range r.collectors {
		r.log.Forwarded += c.keys.forwarded
	}
	return r.log, nil
}

func (r *Reader) read(file io.Reader) error {
	text, err := openText(file)
	if err != nil {
		return err
	}
	r.sample.Reset()
	if _, err := r.sample.ReadFrom(io.LimitReader(text, MaxLine+blockSize)); err != nil {
		return err
	}
	sample := r.sample.Bytes()
	if bytes.IndexByte(sample, '\n') < 0 && bytes.IndexByte(sample, '\r') >= 0 {
		sample, text = bytes.ReplaceAll(sample, []byte("\r"), []byte("\n")), returnsAsNewlines{text}
	}
	lines, table, err := detect(sample, &r.opts)
	switch {
	case lines != nil:
		return readLines(io.MultiReader(bytes.NewReader(sample), text), lines, r.collectors)
	case table != nil:
		return table.read(io.MultiReader(bytes.NewReader(sample[table.start:]), bufio.NewReaderSize(text, blockSize)), r.collectors[0])
	}
	return fmt.Errorf("no readable line: %w", err)
}

// openText decompresses gzip, and decodes the encoding that a byte order mark names.
func openText(file io.Reader) (io.Reader, error) {
	text := bufio.NewReaderSize(file, blockSize/2) // so that a block is read straight into its own buffer
	start, err := text.Peek(2)
	if string(start) == "\x1f\x8b" {
		var unzipped *gzip.Reader
		if unzipped, err = gzip.NewReader(text); err != nil {
			return nil, err
		}
		text = bufio.NewReader(unzipped)
		start, err = text.Peek(2)
	}
	switch {
	case errors.Is(err, io.EOF):
		return bytes.NewReader(start), nil
	case err != nil:
		return nil, err
	case start[0] < 0x80: // the decoder would only copy, twice
		return text, nil
	}
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), nil
}

// returnsAsNewlines reads a file whose lines end in a carriage return alone.
type returnsAsNewlines struct{ io.Reader }

func (r returnsAsNewlines) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	return n, err
}
