// Package keyhash turns a key into the 64-bit hash that stands for it.
package keyhash

import (
	"fmt"
	"hash/maphash"
	"net/netip"
	"reflect"
	"unsafe"
)

// Hasher hashes keys with a secret seed, so that nobody can make two that collide.
type Hasher[K comparable] struct {
	seed      maphash.Seed
	addresses []uintptr // the offsets of the netip.Addr values in a key
}

// New returns a hasher, or an error if a hash cannot stand for a K. That is so of a pointer or a
// channel, whose address is reused once nothing keeps it; of a float, whose NaN equals nothing; and of
// an interface, which may hold either.
func New[K comparable]() (Hasher[K], error) {
	h, key := Hasher[K]{seed: maphash.MakeSeed()}, reflect.TypeFor[K]()
	if unhashable := h.inspect(key, 0); unhashable != nil {
		return h, fmt.Errorf("the key type %v holds a value of kind %v (%v); a key must be a string, an integer, a bool, a netip.Addr, a netip.Prefix, or an array or a struct of those", key, unhashable.Kind(), unhashable)
	}
	return h, nil
}

// inspect records the addresses in a part of the key, and returns a type in it that is unhashable, or nil.
func (h *Hasher[K]) inspect(part reflect.Type, offset uintptr) reflect.Type {
	switch kind := part.Kind(); {
	case kind == reflect.Struct && part.ConvertibleTo(reflect.TypeFor[netip.Addr]()):
		h.addresses = append(h.addresses, offset)
	case kind == reflect.Struct:
		for field := range part.Fields() {
			if unhashable := h.inspect(field.Type, offset+field.Offset); unhashable != nil {
				return unhashable
			}
		}
	case kind == reflect.Array:
		for i := range part.Len() {
			if unhashable := h.inspect(part.Elem(), offset+uintptr(i)*part.Elem().Size()); unhashable != nil {
				return unhashable
			}
		}
	case kind != reflect.String && (kind < reflect.Bool || kind > reflect.Uintptr):
		return part
	}
	return nil
}

// Hash returns the key's hash.
func (h *Hasher[K]) Hash(key K) uint64 {
	if h.addresses != nil {
		h.dropZones(&key)
	}
	return maphash.Comparable(h.seed, key)
}

// dropZones clears the one part of an address that is held by a pointer of its own.
func (h *Hasher[K]) dropZones(key *K) {
	for _, offset := range h.addresses {
		if address := (*netip.Addr)(unsafe.Add(unsafe.Pointer(key), offset)); address.Is6() && address.Zone() != "" {
			*address = address.WithZone("")
		}
	}
}
