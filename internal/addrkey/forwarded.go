package addrkey

import (
	"errors"
	"net/netip"
	"strings"
)

// MaxHops is how many entries of X-Forwarded-For are read, so that a huge header costs no more than
// a short one.
const MaxHops = 16

// Networks is a set of addresses. An IPv6 address that embeds an IPv4 one is not in an IPv4 network,
// unless it is IPv4-mapped: a peer at 2002:a00:1:: has not proved that it is 10.0.0.1.
type Networks []netip.Prefix

// NewNetworks returns the set that prefixes cover.
func NewNetworks(prefixes ...netip.Prefix) (Networks, error) {
	networks := make(Networks, len(prefixes))
	for i, prefix := range prefixes {
		if !prefix.IsValid() {
			return nil, errors.New("a network prefix is not valid")
		}
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		networks[i] = prefix
	}
	return networks, nil
}

// Contains reports whether a is in the set.
func (n Networks) Contains(a Address) bool {
	for _, prefix := range n {
		if prefix.Contains(a.ip) {
			return true
		}
	}
	return false
}

// Forwarded returns the client behind peer, which the caller has found to be a trusted proxy: the
// rightmost address of the X-Forwarded-For lines that is not one of proxies. The client can forge
// anything to the left of that. If there is no such address in MaxHops entries, or an entry before it
// is not an address, the result is peer.
func Forwarded(peer Address, lines []string, proxies Networks) Address {
	var rest string
	for range MaxHops {
		if rest == "" {
			if len(lines) == 0 {
				break
			}
			rest, lines = lines[len(lines)-1], lines[:len(lines)-1]
		}
		window := max(0, len(rest)-maxText)
		comma := strings.LastIndexByte(rest[window:], ',')
		if comma < 0 && window > 0 {
			break
		}
		entry := strings.Trim(rest[window+comma+1:], " \t")
		rest = rest[:max(0, window+comma)]
		if entry == "" {
			continue // RFC 9110 says to ignore a list's empty elements.
		}
		hop := Parse(entry)
		if !hop.IsValid() {
			break
		}
		if !proxies.Contains(hop) {
			return hop
		}
	}
	return peer
}
