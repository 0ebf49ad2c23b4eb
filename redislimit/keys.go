package redislimit

import (
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/addrkey"
	"github.com/sluice/sluice/redislimit/internal/conn"
)

const (
	maxPlainKey  = 64
	digestPrefix = "#"
)

// keyPrefix returns what every Redis key of a limiter begins with. The escaped name holds no colon
// and no brace, so no name and key can collide with another's, and a name cannot choose a cluster slot.
func keyPrefix(name string) string { return "sluice:" + url.QueryEscape(name) + ":" }

// keyID returns what stands for a client's key in local tables. It is the key itself,
// unless that is long, could choose a cluster slot, or could be mistaken for another key's digest.
func keyID(key string) string {
	if len(key) <= maxPlainKey && !strings.HasPrefix(key, digestPrefix) && strings.IndexByte(key, '{') < 0 {
		return key
	}
	return digest(key)
}

func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return digestPrefix + base64.RawURLEncoding.EncodeToString(sum[:])
}

// callOn returns a call with the names of a key in Redis.
//
// A key that is not an address may be a secret, so it is stored under its digest. The released version stored
// a short one under its ID, from where the script moves it. A script can reach only one slot of a cluster, so a
// hash tag keeps the new name in the slot of the old.
func (s *store) callOn(id string) conn.Call {
	name := s.prefix + id
	if strings.HasPrefix(id, digestPrefix) || addrkey.IsKey(id) {
		return conn.Call{Key: name}
	}
	return conn.Call{Key: s.prefix + digest(id) + conn.HashTag(conn.SlotOf(name)), OldKey: name}
}
