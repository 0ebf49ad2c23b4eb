package accesslog

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/addrkey"
)

// tableFormat reads CSV and TSV.
type tableFormat struct {
	columns
	date      int // a column that holds the day, where the time's holds only the clock; else -1
	separator rune
	header    []string // nil if there is none
	start     int      // the offset of the first row of data
	startLine int      // the number of lines before it
}

const tableSeparators = ",\t;|"

func newCSVReader(r io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma, reader.FieldsPerRecord, reader.ReuseRecord = separator, -1, true
	reader.TrimLeadingSpace = separator != '\t' // trimming tabs would drop an empty cell
	return reader
}

func splitRow(line []byte, separator rune) []string {
	row, err := newCSVReader(bytes.NewReader(line), separator).Read()
	if err != nil {
		return nil
	}
	for i := range row {
		row[i] = strings.TrimSpace(row[i])
	}
	return row
}

// tableAt reads a line as a table's header, or else as the first row of a table with none. It returns
// nil for any other line, with an error if the line is a header that lacks something.
func tableAt(line []byte, opts *Options) (*tableFormat, error) {
	var row []string
	f := &tableFormat{date: -1, separator: ','}
	for _, separator := range tableSeparators {
		if cells := splitRow(line, separator); len(cells) > len(row) {
			row, f.separator = cells, separator
		}
	}
	times := opts.timeParser()
	isTime := func(cell string) bool {
		_, err := times.parse([]byte(cell))
		return err == nil || errors.Is(err, errAmbiguousDay)
	}
	if at := slices.IndexFunc(row, isTime); at >= 0 {
		return f.withoutHeader(row, at, opts), nil
	}

	var err error
	header := names(row)
	if f.columns, err = header.columns(opts); err != nil {
		if f.time >= 0 && len(row) == 2 && opts.Key.Source == ByAddress {
			f.key = 1 - f.time
		} else if len(row) > 1 || f.time >= 0 {
			return nil, err
		} else {
			return nil, nil
		}
	}
	for i, name := range row {
		for _, used := range []int{f.time, f.key} {
			if used >= 0 && i != used && name == row[used] {
				return nil, fmt.Errorf("two columns are named %s: rename one", quote([]byte(name)))
			}
		}
	}
	if date := header.find("date", "day"); date != f.time {
		f.date = date
	}
	f.header = row
	return f, nil
}

// withoutHeader accepts only an unambiguous row: a time with one address, or with just one other cell.
func (f *tableFormat) withoutHeader(row []string, timeAt int, opts *Options) *tableFormat {
	f.columns = columns{time: timeAt, key: -1, forwarded: -1}
	addresses := 0
	for i, cell := range row {
		if addrkey.Parse(cell).IsValid() {
			f.key = i
			addresses++
		}
	}
	if len(row) == 2 {
		f.key, addresses = 1-timeAt, 1
	}
	if opts.TimeField == "" && (opts.Key.Source == Global || opts.Key.Source == ByAddress && addresses == 1) {
		return f
	}
	return nil
}

// rowLimit fails a read once the current row is too long, so that an unclosed quote cannot buffer the whole file.
type rowLimit struct {
	io.Reader
	read, rowStart int64
}

func (l *rowLimit) Read(p []byte) (int, error) {
	if l.read-l.rowStart > MaxLine+int64(len("\r\n")) {
		return 0, ErrLongLine
	}
	n, err := l.Reader.Read(p)
	l.read += int64(n)
	return n, err
}

// isLongRow is given the bytes that a row took, of which the last two may or may not be its ending.
func isLongRow(size int64, row []string) bool {
	return size > MaxLine+2 || size > MaxLine && len(strings.Join(row, ",")) > MaxLine
}

// read takes the rows one by one, since a quoted cell may hold a line break.
func (f *tableFormat) read(data io.Reader, c *collector) error {
	limit := &rowLimit{Reader: data}
	reader := newCSVReader(limit, f.separator)
	var r record
	for line := f.startLine; ; {
		row, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return c.flush()
		}
		broken, isBroken := errors.AsType[*csv.ParseError](err)
		switch {
		case isBroken:
			line = f.startLine + broken.StartLine
		case len(row) > 0:
			line, _ = reader.FieldPos(0)
			line += f.startLine
		default:
			line++
		}
		if errors.Is(err, ErrLongLine) || isLongRow(reader.InputOffset()-limit.rowStart, row) {
			return &lineError{line, fmt.Errorf("%w, or has a quote that is never closed", ErrLongLine)}
		}
		limit.rowStart = reader.InputOffset()

		switch {
		case err != nil && !isBroken:
			return err
		case isBroken && (broken.Line > broken.StartLine || len(row) <= max(f.time, f.key, f.forwarded, f.date)):
			// A stray quote does no harm if it comes after the cells that matter and ends with its line.
			c.skip(line, broken.Line-broken.StartLine+1, broken.Err)
		case !f.isBlankOrHeader(row):
			f.fill(row, &r)
			if err := c.add(line, &r); err != nil {
				return err
			}
		}
	}
}

func cell(row []string, i int) string {
	if i < 0 || i >= len(row) {
		return ""
	}
	return strings.TrimSpace(row[i])
}

// isBlankOrHeader reports whether a row is empty, or the header again, as it is in files that were joined.
func (f *tableFormat) isBlankOrHeader(row []string) bool {
	if at := cell(row, f.time); at != "" {
		return f.header != nil && strings.TrimPrefix(at, "\uFEFF") == f.header[f.time]
	}
	return strings.TrimSpace(strings.Join(row, "")) == ""
}

func (f *tableFormat) fill(row []string, r *record) {
	r.time = r.time[:0]
	at := cell(row, f.time)
	if colon := strings.IndexByte(at, ':'); f.date >= 0 && (colon == 1 || colon == 2) {
		r.time = append(append(r.time, cell(row, f.date)...), ' ')
	}
	r.time = append(r.time, at...)
	r.key = append(r.key[:0], cell(row, f.key)...)
	r.forwarded = append(r.forwarded[:0], cell(row, f.forwarded)...)
}
