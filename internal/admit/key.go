package admit

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/addrkey"
)

// A store's keys fall into spaces that do not overlap, so no client can name another's address:
//
//	192.0.2.1, 2001:db8::/64   an address
//	sk_live_1                  a value that the request gave, as it stands
//	~=192.0.2.1                a value that would read as an address, or that starts with the mark
//	~#9f86d0…                  the SHA-256 of a long value
//	~2:aa~1:b                  joined keys, each after its length
//	~global                    everybody
const (
	mark      = '~'
	escaped   = "~="
	digested  = "~#"
	globalKey = "~global"

	// maxValue bounds the memory that a client can make a store spend on one key.
	maxValue = 1024
)

// Key names the quota that a request draws on. client is the key of the request's address.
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
		case text[0] == mark || addrkey.IsKey(text):
			return escaped + text
		default:
			return text
		}
	}
}

// Join keys a request by all of parts. It returns nil if there is none, or one is nil.
func Join[R any](parts []Key[R]) Key[R] {
	for _, part := range parts {
		if part == nil {
			return nil
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return func(request R, client string) string {
		var room [128]byte
		key := room[:0]
		for _, part := range parts {
			text := part(request, client)
			key = strconv.AppendInt(append(key, mark), int64(len(text)), 10)
			key = append(append(key, ':'), text...)
		}
		return string(key)
	}
}

// Value undoes [ByValue]. It reports false for any other key, and for a digest.
func Value(key string) (string, bool) {
	if value, ok := strings.CutPrefix(key, escaped); ok {
		return value, true
	}
	if key == "" || key[0] == mark || addrkey.IsKey(key) {
		return "", false
	}
	return key, true
}
