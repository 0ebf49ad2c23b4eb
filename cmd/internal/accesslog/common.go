package accesslog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/addrkey"
)

// commonFormat reads the Common and Combined log formats:
//
//	address ident user [time] "request" status bytes "referer" "agent" trailing...
type commonFormat struct {
	source KeySource
	field  string // for ByField: one of commonFields
}

var (
	commonFields = []string{"user", "method", "path", "status", "referer", "agent"}
	commonAlias  = map[string]string{
		"remoteuser": "user", "url": "path", "uri": "path", "referrer": "referer", "httpreferer": "referer",
		"useragent": "agent", "httpuseragent": "agent",
	}
	errNotCommon = errors.New("it is not in Common Log Format")
)

func newCommonFormat(key Key) (commonFormat, error) {
	f := commonFormat{key.Source, normalName(key.Field)}
	if name, ok := commonAlias[f.field]; ok {
		f.field = name
	}
	switch {
	case key.Source != ByField || slices.Contains(commonFields, f.field):
	case slices.Contains(addressNames, f.field):
		f.source = ByAddress
	default:
		return f, fmt.Errorf("no field is named %q: a Common or Combined log has %s", key.Field, strings.Join(commonFields, ", "))
	}
	return f, nil
}

func (f commonFormat) split(line []byte, r *record) error {
	space := bytes.IndexByte(line, ' ')
	if space < 0 {
		return errNotCommon
	}
	var user, rest []byte
	if anonymous := " - - ["; len(line) > space+len(anonymous) && string(line[space:space+len(anonymous)]) == anonymous {
		r.key, rest = line[:space], line[space+len(anonymous):]
	} else {
		var prefix []byte
		prefix, rest, _ = bytes.Cut(line, []byte(" ["))
		var ok bool
		if r.key, user, ok = splitPrefix(prefix); !ok {
			return errNotCommon
		}
	}
	end := bytes.IndexByte(rest, ']')
	if end < 0 {
		return errNotCommon
	}
	r.time, rest = rest[:end], rest[end+1:]
	switch f.source {
	case ByForwarded:
		r.forwarded = trailingAddresses(rest)
	case ByField:
		r.key = f.pick(user, rest)
	case ByAddress, Global:
	}
	return nil
}

// splitPrefix reads the fields before the time. The client is the first word that is an address, which skips
// a virtual host or a syslog prefix. In a list with commas it is the last. If no word is an address, it is a host name.
func splitPrefix(prefix []byte) (address, user []byte, ok bool) {
	words := 0
	for rest := bytes.TrimLeft(prefix, " "); len(rest) > 0; words++ {
		var word []byte
		word, rest = nextField(rest)
		_, user = nextField(rest)
		if len(user) > 0 && addrkey.Parse(asString(trim(word))).IsValid() && (words > 0 || !isVirtualHost(word, rest)) {
			return word, bytes.TrimSpace(user), true
		}
	}
	if fields := bytes.Fields(prefix); words == 3 && len(fields) == 3 || words == 4 && len(fields) == 4 {
		return fields[words-3], fields[words-1], true
	}
	return nil, nil, false
}

// isVirtualHost reports whether a line's first word is the server's own address and port.
func isVirtualHost(word, rest []byte) bool {
	next, _ := nextField(rest)
	return bytes.IndexByte(word, ':') > 0 && !isAbsent(next) && addrkey.Parse(asString(next)).IsValid()
}

// nextField returns the first word, or quoted text without its quotes. A label, as in xff="a, b", is dropped.
func nextField(text []byte) (field, rest []byte) {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	start := 0
	for start < len(text) && text[start] != ' ' && text[start] != '"' {
		start++
	}
	if start == len(text) || text[start] == ' ' {
		return text[:start], text[start:]
	}
	text = text[start+1:]
	for end := 0; ; end++ {
		n := bytes.IndexByte(text[end:], '"')
		if n < 0 {
			return text, nil
		}
		end += n
		backslashes := 0
		for backslashes < end && text[end-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return text[:end], text[end+1:]
		}
	}
}

// nthField returns field n after the time, counting from 0, and what follows it.
func nthField(text []byte, n int) (field, rest []byte) {
	for rest = text; n >= 0; n-- {
		field, rest = nextField(rest)
	}
	return field, rest
}

func (f commonFormat) pick(user, afterTime []byte) (value []byte) {
	switch f.field {
	case "user":
		return user
	case "method", "path":
		request, _ := nextField(afterTime)
		method, target := nextField(request)
		if f.field == "method" {
			return method
		}
		target, _ = nextField(target)
		value, _, _ = bytes.Cut(target, []byte("?"))
	case "status":
		value, _ = nthField(afterTime, 1)
	case "referer":
		value, _ = nthField(afterTime, 3)
	case "agent":
		value, _ = nthField(afterTime, 4)
	}
	return value
}

// trailingAddresses returns the first field after the user agent that ends in an address with no
// port. An address with a port is taken only from the very first, since later it is the upstream's.
func trailingAddresses(afterTime []byte) []byte {
	_, rest := nthField(afterTime, 4)
	for first := true; len(rest) > 0; first = false {
		var field []byte
		field, rest = nextField(rest)
		for len(field) > 0 && field[len(field)-1] == ',' && len(rest) > 0 { // a list with no quotes
			_, more := nextField(rest)
			field, rest = field[:len(field)+len(rest)-len(more)], more
		}
		last := trim(field[bytes.LastIndexByte(field, ',')+1:])
		if addrkey.Parse(asString(last)).IsValid() && (first || bytes.Count(last, []byte(":")) != 1) {
			return field
		}
	}
	return nil
}
