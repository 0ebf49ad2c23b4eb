package accesslog

import (
	"bytes"
	"cmp"
	"errors"
)

// linesSearched is how many lines, not counting blank ones, may come before the first that shows the format.
const linesSearched = 1000

var (
	errEmpty        = errors.New("it is empty")
	errNoFormat     = errors.New("it is not from a Common or Combined log, JSON lines, or CSV with a header")
	errJSONDocument = errors.New("it starts a JSON document, and one object a line is needed: convert it with jq -c")
	errWorkbook     = errors.New("it is a zip archive or a workbook: unpack it, or save it as CSV")
)

// detect finds a file's format from its start. Exactly one result is not nil.
func detect(sample []byte, opts *Options) (lineFormat, *tableFormat, error) {
	if bytes.HasPrefix(sample, []byte("PK\x03\x04")) {
		return nil, nil, errWorkbook
	}
	d := detector{opts: opts, times: opts.timeParser()}
	number, offset, searched := 0, 0, 0
	for raw := range bytes.Lines(sample) {
		number++
		offset += len(raw)
		if isTooLong(raw) {
			return nil, nil, &lineError{number, ErrLongLine}
		}
		line := trim(raw)
		if len(line) == 0 {
			continue
		}
		if format, err := d.lineFormat(line, number); format != nil || err != nil {
			return format, nil, err
		}
		if table := d.table(raw, number, offset); table != nil {
			return nil, table, nil
		}
		if searched++; searched == linesSearched || d.rows == rowsAboveHeader {
			break
		}
	}
	if d.headerless != nil {
		return nil, d.headerless, nil
	}
	return nil, nil, cmp.Or(d.formatErr, d.firstLineErr, errEmpty)
}

// rowsAboveHeader is how many rows may look like data and still be a preamble, such as "Exported,2026-01-31".
const rowsAboveHeader = 20

type detector struct {
	opts         *Options
	times        timeParser
	headerless   *tableFormat // what the file is, unless a header follows
	rows         int          // rows seen that could start a table with no header
	formatErr    error        // why the first line that resembled a format did not match it
	firstLineErr error        // reported if no line resembled any format
}

func (d *detector) recordFormatErr(number int, err error) {
	d.formatErr = cmp.Or[error](d.formatErr, &lineError{number, err})
}

func (d *detector) lineFormat(line []byte, number int) (lineFormat, error) {
	d.firstLineErr = cmp.Or[error](d.firstLineErr, &lineError{number, errNoFormat})
	if text := string(line[:min(len(line), 2)]); text == "{" || text == "[" || text == "[{" {
		d.recordFormatErr(number, errJSONDocument)
	} else if line[0] == '{' {
		format, err := newJSONFormat(line, d.opts)
		if err == nil {
			return format, nil
		}
		d.recordFormatErr(number, err)
	}
	var r record
	if (commonFormat{}).split(line, &r) != nil {
		return nil, nil
	}
	if _, err := d.times.parse(r.time); errors.Is(err, errNotTime) || errors.Is(err, errTimeUnit) {
		return nil, nil
	}
	format, err := newCommonFormat(d.opts.Key)
	if err != nil {
		return nil, err
	}
	return format, nil
}

// table returns the table that raw is the header of, if it is one. The line ends at offset end.
func (d *detector) table(raw []byte, number, end int) *tableFormat {
	if first := trim(raw)[0]; first == '{' || first == '[' {
		return nil
	}
	table, err := tableAt(bytes.TrimPrefix(raw, []byte("#Fields:")), d.opts)
	switch {
	case err != nil:
		d.recordFormatErr(number, err)
	case table == nil:
	case table.header != nil:
		table.start, table.startLine = end, number
		return table
	default:
		// After a header that lacked something, its error is better than a guess.
		if d.rows++; d.headerless == nil && d.formatErr == nil {
			table.start, table.startLine = end-len(raw), number-1
			d.headerless = table
		}
	}
	return nil
}
