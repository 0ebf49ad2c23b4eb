package addrkey

import (
	"errors"
	"net/netip"
	"strings"
)

// MaxHops is how many entries of a forwarded header are read, so that a huge header costs no more than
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

// Syntax is the form of the entries in a header that lists the addresses that a request came through.
type Syntax uint8

const (
	// Addresses is the form of X-Forwarded-For and X-Real-IP: what [Parse] reads.
	Addresses Syntax = iota

	// rfc7239 is the form of Forwarded: for="[2001:db8::1]:4711";proto=https.
	rfc7239

	// alwaysPort is the form of CloudFront-Viewer-Address, in which IPv6 has a port and no brackets.
	// Only the header's name tells it from Addresses, since 2001:db8::1:443 is valid in both.
	alwaysPort
)

// SyntaxOf returns the syntax of the header with that name.
func SyntaxOf(name string) Syntax {
	switch strings.ToLower(name) {
	case "forwarded":
		return rfc7239
	case "cloudfront-viewer-address":
		return alwaysPort
	}
	return Addresses
}

// maxEntry has room for a Forwarded entry with two addresses and the longest host name.
const maxEntry = 512

// Client returns the client behind peer, which the caller has found to be a trusted proxy: the
// rightmost address of the header's lines that is not one of proxies. The client can forge anything to
// the left of that. If there is no such address in MaxHops entries, the result is peer. It is also peer
// if an entry before that address cannot be read, and then readable is false.
func (s Syntax) Client(peer Address, lines []string, proxies Networks) (client Address, readable bool) {
	var rest string
	for range MaxHops {
		if rest == "" {
			if len(lines) == 0 {
				break
			}
			rest, lines = lines[len(lines)-1], lines[:len(lines)-1]
		}
		window := max(0, len(rest)-maxEntry)
		comma := s.lastSeparator(rest[window:], ',')
		if comma < 0 && window > 0 {
			return peer, false
		}
		entry := strings.Trim(rest[window+comma+1:], " \t")
		rest = rest[:max(0, window+comma)]
		if entry == "" {
			continue // RFC 9110 says to ignore a list's empty elements.
		}
		hop := s.parse(entry)
		if !hop.IsValid() {
			return peer, false
		}
		if !proxies.Contains(hop) {
			return hop, true
		}
	}
	return peer, true
}

// lastSeparator is [strings.LastIndexByte], except that in RFC 7239 it skips quoted strings, where a proxy
// may copy the client's Host. It reads from the right, so a quote that the client left open has no effect.
func (s Syntax) lastSeparator(text string, separator byte) int {
	if s != rfc7239 {
		return strings.LastIndexByte(text, separator)
	}
	quoted := false
	for i := len(text) - 1; i >= 0; i-- {
		switch {
		case text[i] == separator && !quoted:
			return i
		case text[i] == '"':
			quoted = !quoted || strings.HasSuffix(text[:i], `\`)
		}
	}
	return -1
}

func (s Syntax) parse(entry string) Address {
	switch s {
	case rfc7239:
		entry, _, _ = strings.Cut(forParameter(entry), ":_") // drops an obfuscated port
	case alwaysPort:
		if colon := strings.LastIndexByte(entry, ':'); isPort(entry[colon+1:]) {
			entry = entry[:max(colon, 0)]
		}
	}
	return Parse(entry)
}

// forParameter returns the value of an RFC 7239 entry's "for", or "" unless it has exactly one.
func forParameter(entry string) (value string) {
	found := false
	for entry != "" {
		semicolon := rfc7239.lastSeparator(entry, ';')
		name, text, _ := strings.Cut(strings.Trim(entry[semicolon+1:], " \t"), "=")
		entry = entry[:max(semicolon, 0)]
		if strings.EqualFold(name, "for") {
			if found {
				return ""
			}
			value, found = strings.Trim(text, `"`), true
		}
	}
	return value
}
