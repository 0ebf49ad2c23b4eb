package redislimit

import (
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"strings"
)

const (
	maxPlainKey  = 64
	digestPrefix = "#"
)

// keyPrefix returns what every Redis key of a limiter begins with. The escaped name holds no colon
// and no brace, so no name and key can collide with another's, and a name cannot choose a cluster slot.
func keyPrefix(name string) string { return "sluice:" + url.QueryEscape(name) + ":" }

// keyID returns what stands for a client's key, in Redis and in local tables. It is the key itself,
// unless that is long, could choose a cluster slot, or could be mistaken for another key's digest.
func keyID(key string) string {
	if len(key) <= maxPlainKey && !strings.HasPrefix(key, digestPrefix) && strings.IndexByte(key, '{') < 0 {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return digestPrefix + base64.RawURLEncoding.EncodeToString(sum[:])
}
