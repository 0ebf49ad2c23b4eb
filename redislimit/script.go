package redislimit

import (
	"crypto/sha1" //nolint:gosec // Redis names a script by its SHA-1.
	"embed"
	"encoding/hex"
	"sync"

	"github.com/sluice/sluice"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// script returns the one script that serves every verb and rule, and its name on the server.
var script = sync.OnceValues(func() (source, name string) {
	var joined []byte
	for _, file := range []string{"request", "lone", "member", "bucket", "window", "queue", "state", "inherit", "decide"} {
		joined = append(joined, sluice.Must(luaFiles.ReadFile("lua/"+file+".lua"))...)
	}
	sum := sha1.Sum(joined) //nolint:gosec // as above
	return string(joined), hex.EncodeToString(sum[:])
})
