package arrivals

import (
	"bytes"
	"hash/maphash"
)

// keyList stores keys end to end, so that a key costs no allocation and the garbage collector has nothing to scan.
type keyList struct {
	text []byte
	ends []int
}

func (l *keyList) len() int { return len(l.ends) }

func (l *keyList) add(key []byte) {
	l.text = append(l.text, key...)
	l.ends = append(l.ends, len(l.text))
}

func (l *keyList) at(i int) []byte {
	start := 0
	if i > 0 {
		start = l.ends[i-1]
	}
	return l.text[start:l.ends[i]]
}

var seed = maphash.MakeSeed()

func hashKey(key []byte) uint32 { return uint32(maphash.Bytes(seed, key) >> 32) }

// keyIndex numbers keys in order of appearance. Unlike a map it takes the hash from its caller,
// which can compute it before taking a lock.
type keyIndex struct {
	keyList
	slots []keySlot // open addressing; a power of two long, and at most half full
}

type keySlot struct {
	hash uint32
	rank uint32 // the key's number plus one; 0 is an empty slot
}

func (x *keyIndex) number(key []byte, hash uint32) uint32 {
	if 2*x.len() >= len(x.slots) {
		x.grow()
	}
	for i := uint(hash); ; i++ {
		slot := &x.slots[i&uint(len(x.slots)-1)]
		if slot.rank == 0 {
			x.add(key)
			*slot = keySlot{hash, uint32(x.len())} //nolint:gosec // at most MaxRequests
			return slot.rank - 1
		}
		if slot.hash == hash && bytes.Equal(x.at(int(slot.rank-1)), key) {
			return slot.rank - 1
		}
	}
}

func (x *keyIndex) grow() {
	old := x.slots
	x.slots = make([]keySlot, max(1024, 2*len(old)))
	mask := uint(len(x.slots) - 1)
	for _, slot := range old {
		if slot.rank == 0 {
			continue
		}
		i := uint(slot.hash)
		for x.slots[i&mask].rank != 0 {
			i++
		}
		x.slots[i&mask] = slot
	}
}
