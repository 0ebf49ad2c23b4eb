package sharded

import (
	"math"
	"strings"
	"unsafe"
)

const (
	ownText = 23 // with its length, three words
	maxText = ownText + 48

	// spilled, as a length, marks a key that is longer than maxText and is stored separately.
	spilled = math.MaxUint8
)

// entry is a value with its key right behind it, so that the CPU fetches both at once. A key longer than
// the field runs on into bytes that newEntry allocates after it. Only the value ever changes.
type entry[V any] struct {
	value  V
	length uint8
	text   [ownText]byte
}

type spilledEntry[V any] struct {
	entry[V]
	key string
}

// newEntry returns an entry with a zero value, and its copy of key.
func newEntry[V any](key string) (e *entry[V], ownKey string) {
	switch {
	case len(key) <= ownText:
		e = new(entry[V])
	case len(key) <= ownText+16:
		e = entryBefore[V, [16]byte]()
	case len(key) <= maxText:
		e = entryBefore[V, [maxText - ownText]byte]()
	default:
		long := &spilledEntry[V]{key: strings.Clone(key)}
		long.length = spilled
		return &long.entry, long.key
	}
	e.length = uint8(copy(unsafe.Slice(&e.text[0], len(key)), key))
	return e, unsafe.String(&e.text[0], len(key))
}

func entryBefore[V, MoreText any]() *entry[V] {
	return &new(struct {
		entry[V]
		_ MoreText
	}).entry
}

// hasKey goes by the caller's length, so that the comparison need not wait for the entry's.
func (e *entry[V]) hasKey(key string) bool {
	if len(key) > maxText {
		return e.length == spilled && (*spilledEntry[V])(unsafe.Pointer(e)).key == key
	}
	return int(e.length) == len(key) && unsafe.String(&e.text[0], len(key)) == key
}
