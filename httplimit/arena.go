package httplimit

import (
	"strconv"
	"strings"
	"sync"
)

// A block serves about 25 responses: enough to make its allocation cheap, and little for a
// long-lived response to keep from the collector.
const (
	blockFields = 128
	blockBytes  = 1024
)

// arena cuts header values from larger blocks, since allocating them one by one costs more than
// deciding the request. A piece is given out once and never reused, so a handler may keep or
// change its own.
type arena struct {
	text   strings.Builder
	fields *[blockFields]string
	left   int // of fields

	reset, retryAfter lastNumber
}

// lastNumber saves formatting a number of seconds that response after response repeats.
type lastNumber struct {
	value int64
	text  string
}

var arenas = sync.Pool{New: func() any { return new(arena) }}

func borrowArena() *arena {
	a, _ := arenas.Get().(*arena)
	return a
}

func (a *arena) release() { arenas.Put(a) }

// string returns a copy of text.
func (a *arena) string(text []byte) string {
	if a.text.Cap()-a.text.Len() < len(text) {
		a.text.Reset()
		a.text.Grow(blockBytes)
	}
	start := a.text.Len()
	a.text.Write(text)
	return a.text.String()[start:]
}

func (a *arena) decimal(last *lastNumber, value int64) string {
	if last.value != value || last.text == "" {
		var room [20]byte
		*last = lastNumber{value, a.string(strconv.AppendInt(room[:0], value, 10))}
	}
	return last.text
}

// field returns a header field of one line. It has no spare capacity, so adding a line copies it.
func (a *arena) field(line string) []string {
	if a.left == 0 {
		a.fields, a.left = new([blockFields]string), blockFields
	}
	a.left--
	a.fields[a.left] = line
	return a.fields[a.left : a.left+1 : a.left+1]
}
