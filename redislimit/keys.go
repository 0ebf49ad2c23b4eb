package redislimit

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
)

const (
	maxNameLength = 128
	maxPlainKey   = 64
	digestMark    = "#"
)

// keyPrefix returns what every Redis key of a limiter begins with. The escaped name holds no colon
// and no brace, so no name and key can spell another's, and a name cannot choose a cluster slot.
func keyPrefix(name string) (string, error) {
	if name == "" || len(name) > maxNameLength {
		return "", fmt.Errorf("redislimit: the name must be 1 to %d bytes long, not %d", maxNameLength, len(name))
	}
	return "sluice:" + url.QueryEscape(name) + ":", nil
}

// keyID returns what stands for a client's key, in Redis and in local tables. It is the key itself,
// unless that is long, could choose a cluster slot, or could pass for another key's digest.
func keyID(key string) string {
	if len(key) <= maxPlainKey && !strings.HasPrefix(key, digestMark) && strings.IndexByte(key, '{') < 0 {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return digestMark + base64.RawURLEncoding.EncodeToString(sum[:])
}
