package conn

import (
	"strconv"
	"strings"
	"sync"
)

// Slots is how many hash slots a cluster has.
const Slots = 16384

// crcTable is for CRC-16/XMODEM, which the cluster specification prescribes.
var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
		table[i] = crc
	}
	return table
}()

// SlotOf returns the slot of a key that has no "{", or that ends with a [HashTag].
func SlotOf(key string) int {
	if _, tag, tagged := strings.Cut(key, "{"); tagged {
		key = strings.TrimSuffix(tag, "}")
	}
	var crc uint16
	for i := range len(key) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^key[i]]
	}
	return int(crc % Slots)
}

// HashTag returns the text, in braces, that puts a key into the slot. It is part of stored keys' names, so
// it must never change: it is the least positive number, in base 36, that hashes to the slot.
func HashTag(slot int) string { return "{" + strconv.FormatInt(int64(tagNumbers()[slot]), 36) + "}" }

var tagNumbers = sync.OnceValue(func() *[Slots]int32 {
	var numbers [Slots]int32
	for number, missing := int32(1), Slots; missing > 0; number++ {
		if slot := SlotOf(strconv.FormatInt(int64(number), 36)); numbers[slot] == 0 {
			numbers[slot], missing = number, missing-1
		}
	}
	return &numbers
})
