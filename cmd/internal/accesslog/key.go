package accesslog

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/sluice/sluice/internal/addrkey"
)

// KeyKind is what tells one client from another.
type KeyKind int

// The kinds of key.
const (
	ByAddress   KeyKind = iota // the peer's address
	ByForwarded                // the address that the peer, a proxy, reported
	ByField                    // a named field, as it stands
	Global                     // everyone shares one limit
)

// Key says who a request counts against.
type Key struct {
	Kind  KeyKind
	Field string // for ByField
}

// UnmarshalText reads "address", "forwarded", "global", or a field's name with or without "field:".
func (k *Key) UnmarshalText(text []byte) error {
	switch name := string(text); strings.ToLower(name) {
	case "address":
		*k = Key{Kind: ByAddress}
	case "forwarded":
		*k = Key{Kind: ByForwarded}
	case "global":
		*k = Key{Kind: Global}
	case "", "field:":
		return errors.New("want address, forwarded, global or the name of a field")
	default:
		*k = Key{ByField, strings.TrimPrefix(name, "field:")}
	}
	return nil
}

// A record is the fields of one line that matter, as the line spells them.
type record struct {
	time, key, forwarded []byte
}

var globalKey = []byte("global")

// borrow views text as a string for the length of a call, which saves an allocation on every line.
func borrow(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) } //nolint:gosec // never kept

func trim(text []byte) []byte {
	if n := len(text); n > 0 && text[0]-'!' <= '~'-'!' && text[n-1]-'!' <= '~'-'!' {
		return text
	}
	return bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF"))) // files joined by cat have a mark inside
}

func isAbsent(value []byte) bool { return len(value) == 0 || len(value) == 1 && value[0] == '-' }

// A keyMaker turns a record into the client's key, which is good until the next call.
type keyMaker struct {
	*Options
	buffer    []byte
	forwarded int // how many keys came from a forwarded address
}

func (m *keyMaker) key(r *record) ([]byte, error) {
	if m.Key.Kind == Global {
		return globalKey, nil
	}
	value := trim(r.key)
	if m.Key.Kind == ByForwarded {
		if client := addrkey.Forwarded(addrkey.Address{}, []string{borrow(r.forwarded)}, m.Proxies); client.IsValid() {
			m.forwarded++
			return m.group(client), nil
		}
	}
	switch {
	case isAbsent(value) && m.Key.Kind == ByField:
		return nil, fmt.Errorf("it has no %s", m.Key.Field)
	case isAbsent(value):
		return nil, errNoClient
	case m.Key.Kind == ByField, m.Grouping.IPv4Bits == 32 && bytes.IndexByte(value, ':') < 0:
		return value, nil // a bare IPv4 address is its own key, and so is a host name
	}
	if address := addrkey.Parse(borrow(value)); address.IsValid() {
		return m.group(address), nil
	}
	return value, nil
}

var errNoClient = errors.New("it names no client")

func (m *keyMaker) group(a addrkey.Address) []byte {
	m.buffer = append(m.buffer[:0], m.Grouping.Key(a)...)
	return m.buffer
}
