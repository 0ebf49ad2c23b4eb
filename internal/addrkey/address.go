// Package addrkey turns a client's network address into the key that it is limited under.
package addrkey

import (
	"net/netip"
	"strings"
)

// maxText is longer than any address with brackets, a zone and a port. It bounds the work that
// an attacker's text can cause.
const maxText = 128

// Address is an IP address with no zone, and with an IPv4-mapped one unmapped. The zero Address
// represents a peer that has none, such as one on a Unix socket.
type Address struct {
	ip netip.Addr

	// ipv4Text is the text that an IPv4 address was parsed from. netip accepts only the canonical
	// form, so the text can serve as the key with no allocation.
	ipv4Text string
}

// From returns ip as an Address.
func From(ip netip.Addr) Address {
	return Address{ip: ip.WithZone("").Unmap()}
}

// Parse reads an address with or without brackets, a zone and a port. For any other text it
// returns the zero Address.
func Parse(text string) Address {
	if len(text) > maxText {
		return Address{}
	}
	host := hostOf(text)
	ip, err := netip.ParseAddr(host)
	switch {
	case err != nil:
		return Address{}
	case ip.Is4():
		return Address{ip: ip, ipv4Text: host}
	}
	return From(ip)
}

// hostOf strips the port and the brackets. It is not [net.SplitHostPort], which allocates an error
// for each address that has no port.
func hostOf(text string) string {
	colon := strings.LastIndexByte(text, ':')
	if colon <= 0 {
		return text
	}
	if host := text[:colon]; isPort(text[colon+1:]) {
		if strings.IndexByte(host, ':') < 0 {
			return host
		}
		if host[len(host)-1] == ']' {
			text = host
		}
	}
	if text[0] == '[' && text[len(text)-1] == ']' {
		return text[1 : len(text)-1]
	}
	return text
}

func isPort(text string) bool {
	for i := range len(text) {
		if text[i] < '0' || text[i] > '9' {
			return false
		}
	}
	return text != ""
}

// IsValid reports whether a is not the zero Address.
func (a Address) IsValid() bool { return a.ip.IsValid() }

// IP returns the address itself.
func (a Address) IP() netip.Addr { return a.ip }
