package admit

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/addrkey"
)

// Each form of key has its own namespace, so that a client cannot send another client's address as its key:
//
//	192.0.2.1, 2001:db8::/64   an address
//	sk_live_1                  a value from the request, unchanged
//	~=192.0.2.1                a value that looks like an address, or that starts with ~
//	~#9f86d0…                  the SHA-256 of a long value
//	~2:aa~1:b                  joined keys, each prefixed by its length
//	~global                    all requests
const (
	reserved  = '~'
	escaped   = "~="
	digested  = "~#"
	globalKey = "~global"

	// maxValue bounds the memory that a client can make a store spend on one key.
	maxValue = 1024
)

// Key returns the key that a request is charged to. The argument client is the key of the request's address.
type Key[R any] func(request R, client string) string

// ByAddress is the Key of the client's address.
func ByAddress[R any](_ R, client string) string { return client }

// Global is the Key that all requests share.
func Global[R any](R, string) string { return globalKey }

// ByValue keys a request by what value finds in it, or by its address if that is empty.
func ByValue[R any](value func(R) string) Key[R] {
	return func(request R, client string) string {
		switch text := value(request); {
		case text == "":
			return client
		case len(text) > maxValue:
			sum := sha256.Sum256([]byte(text))
			return digested + hex.EncodeToString(sum[:])
		case text[0] == reserved || addrkey.IsKey(text):
			return escaped + text
		default:
			return text
		}
	}
}

// Join keys a request by all of parts. It returns nil if there is none, or one is nil.
func Join[R any](parts []Key[R]) Key[R] {
	if len(parts) == 0 || slices.ContainsFunc(parts, func(part Key[R]) bool { return part == nil }) {
		return nil
	}
	return func(request R, client string) string {
		key := make([]byte, 0, 128)
		for _, part := range parts {
			text := part(request, client)
			key = strconv.AppendInt(append(key, reserved), int64(len(text)), 10)
			key = append(append(key, ':'), text...)
		}
		return string(key)
	}
}

// Value is the inverse of [ByValue]. It reports false for any other key, and for a digest.
func Value(key string) (string, bool) {
	if value, ok := strings.CutPrefix(key, escaped); ok {
		return value, true
	}
	if key == "" || key[0] == reserved || addrkey.IsKey(key) {
		return "", false
	}
	return key, true
}
