package accesslog

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/sluice/sluice/internal/addrkey"
)

// KeySource is the part of a request that identifies its client.
type KeySource int

// The sources of a key.
const (
	ByAddress   KeySource = iota // the peer's address
	ByForwarded                  // the address that the peer, a proxy, reported
	ByField                      // a named field, unchanged
	Global                       // everyone shares one limit
)

// Key says who a request counts against.
type Key struct {
	Source KeySource
	Field  string // for ByField
}

// UnmarshalText reads "address", "forwarded", "global", or a field's name with or without "field:".
func (k *Key) UnmarshalText(text []byte) error {
	switch name := string(text); strings.ToLower(name) {
	case "address":
		*k = Key{Source: ByAddress}
	case "forwarded":
		*k = Key{Source: ByForwarded}
	case "global":
		*k = Key{Source: Global}
	case "", "field:":
		return errors.New("want address, forwarded, global or the name of a field")
	default:
		*k = Key{ByField, strings.TrimPrefix(name, "field:")}
	}
	return nil
}

// A record is the fields of one line that matter, as they appear in the line.
type record struct {
	time, key, forwarded []byte
}

var globalKey = []byte("global")

// asString converts text without copying it, which saves an allocation on every line. The result must not
// be kept, since the buffer is reused.
func asString(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) } //nolint:gosec // never kept

func trim(text []byte) []byte {
	if n := len(text); n > 0 && text[0]-'!' <= '~'-'!' && text[n-1]-'!' <= '~'-'!' {
		return text
	}
	return bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF"))) // files joined by cat have a byte order mark inside
}

func isAbsent(value []byte) bool { return len(value) == 0 || len(value) == 1 && value[0] == '-' }

// A keyMaker turns a record into the client's key, which is valid until the next call.
type keyMaker struct {
	*Options
	buffer    []byte
	forwarded int // how many keys came from a forwarded address
}

func (m *keyMaker) key(r *record) ([]byte, error) {
	if m.Key.Source == Global {
		return globalKey, nil
	}
	value := trim(r.key)
	if m.Key.Source == ByForwarded {
		if client, _ := addrkey.Addresses.Client(addrkey.Address{}, []string{asString(r.forwarded)}, m.Proxies); client.IsValid() {
			m.forwarded++
			return m.group(client), nil
		}
	}
	switch {
	case isAbsent(value) && m.Key.Source == ByField:
		return nil, fmt.Errorf("it has no %s", m.Key.Field)
	case isAbsent(value):
		return nil, errNoClient
	case m.Key.Source == ByField, m.Grouping.IPv4Bits == 32 && bytes.IndexByte(value, ':') < 0:
		return value, nil // a bare IPv4 address is its own key, and so is a host name
	}
	if address := addrkey.Parse(asString(value)); address.IsValid() {
		return m.group(address), nil
	}
	return value, nil
}

var errNoClient = errors.New("it names no client")

func (m *keyMaker) group(a addrkey.Address) []byte {
	m.buffer = append(m.buffer[:0], m.Grouping.Key(a)...)
	return m.buffer
}
