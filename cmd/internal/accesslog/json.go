package accesslog

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/buger/jsonparser"
)

// jsonFormat reads one object a line. It looks for each field at its path in the file's first request, and
// searches by name only on a line that differs.
type jsonFormat struct {
	opts                 *Options
	time, key, forwarded []string // paths; nil if there is no such field
}

var errNotJSON = errors.New("it is not a whole JSON object")

func isObject(line []byte) bool { return len(line) > 1 && line[0] == '{' && line[len(line)-1] == '}' }

// newJSONFormat finds the fields in one line.
func newJSONFormat(line []byte, opts *Options) (*jsonFormat, error) {
	var paths [][]string
	if !isObject(line) || listFields(line, nil, &paths) != nil {
		return nil, errNotJSON
	}
	fields := make(names, len(paths))
	for i, path := range paths {
		fields[i] = strings.Join(path, ".")
	}
	c, err := fields.columns(opts)
	if err != nil {
		return nil, err
	}
	path := func(i int) []string {
		if i < 0 {
			return nil
		}
		return paths[i]
	}
	return &jsonFormat{opts, path(c.time), path(c.key), path(c.forwarded)}, nil
}

// maxDepth reaches a request's headers with a level to spare, and keeps the work linear.
const maxDepth = 4

func listFields(object []byte, parent []string, paths *[][]string) error {
	return jsonparser.ObjectEach(object, func(name, value []byte, kind jsonparser.ValueType, _ int) error {
		const longestName = 256
		if len(name) > longestName {
			return nil
		}
		path := append(slices.Clip(parent), string(name))
		if kind == jsonparser.Object && len(path) < maxDepth {
			return listFields(value, path, paths)
		}
		*paths = append(*paths, path)
		return nil
	})
}

func (f *jsonFormat) split(line []byte, r *record) error {
	if !isObject(line) {
		return errNotJSON
	}
	if f.fill(line, r) {
		return nil
	}
	own, err := newJSONFormat(line, f.opts)
	if err != nil {
		return err
	}
	if f.opts.Key.Source != ByField && slices.Contains(clientNames, normalName(strings.Join(own.key, ""))) && !strings.EqualFold(strings.Join(own.key, ""), strings.Join(f.key, "")) {
		return errNoClient // a user's name must not replace a missing address
	}
	own.fill(line, r)
	return nil
}

// fill sets r from line. It reports false if a field may be at another path.
func (f *jsonFormat) fill(line []byte, r *record) bool {
	r.time, r.key, r.forwarded = jsonValue(line, f.time), jsonValue(line, f.key), jsonValue(line, f.forwarded)
	if f.opts.Key.Source == ByForwarded && r.forwarded == nil && mentionsForwarding(line) {
		return false
	}
	return r.time != nil && (r.key != nil || f.key == nil && f.opts.Key.Source == Global || r.forwarded != nil)
}

func mentionsForwarding(line []byte) bool {
	return slices.ContainsFunc([]string{"orwarded", "ORWARDED", "xff", "XFF"}, func(part string) bool {
		return bytes.Contains(line, []byte(part))
	})
}

// jsonValue returns a field as text: nil if it is absent, and empty if it is null. An array, which
// is how Caddy writes a header, is joined with commas.
func jsonValue(line []byte, path []string) []byte {
	if path == nil {
		return nil
	}
	value, kind, _, err := jsonparser.Get(line, path...)
	if err != nil {
		return nil
	}
	if kind != jsonparser.Array {
		return jsonText(value, kind)
	}
	joined := []byte{}
	if _, err := jsonparser.ArrayEach(value, func(item []byte, kind jsonparser.ValueType, _ int, _ error) {
		joined = append(append(joined, ','), jsonText(item, kind)...)
	}); err != nil {
		return nil
	}
	return joined[min(1, len(joined)):]
}

func jsonText(value []byte, kind jsonparser.ValueType) []byte {
	if kind == jsonparser.Null || len(value) == 0 {
		return []byte{}
	}
	if text, err := jsonparser.Unescape(value, nil); err == nil {
		return text
	}
	return value // nginx writes \x22, which is not JSON, unless it is told escape=json
}
