package addrkey

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Unknown is the key of the zero Address.
const Unknown = "unknown"

// Grouping says which addresses count as one client. Start from [Default].
type Grouping struct {
	// IPv4Bits and IPv6Bits are the lengths of the prefix that one client is assumed to own.
	IPv4Bits, IPv6Bits int

	// NAT64 lists the network's own prefixes under which a translator presents IPv4 clients.
	NAT64 []netip.Prefix
}

// Default gives each IPv4 address its own key and groups IPv6 by /64, the least that a subscriber is given.
func Default() Grouping { return Grouping{IPv4Bits: 32, IPv6Bits: 64} }

// The standard ranges whose addresses embed an IPv4 client. Grouped by /64, all but 6to4 would put
// every such client under one key, and 6to4 would give each of them 65,536 keys. ISATAP is left out:
// it is recognised by the low 64 bits, which any IPv6 client can choose.
var (
	lastFourBytes = Networks{
		netip.MustParsePrefix("64:ff9b::/96"),    // NAT64, RFC 6052
		netip.MustParsePrefix("::ffff:0:0:0/96"), // IPv4-translated, RFC 2765
		netip.MustParsePrefix("::/96"),           // IPv4-compatible, RFC 4291
	}
	sixToFour  = netip.MustParsePrefix("2002::/16")      // RFC 3056
	teredo     = netip.MustParsePrefix("2001::/32")      // RFC 4380
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48") // RFC 8215
)

// Validate returns an error for the first field that is out of range.
func (g Grouping) Validate() error {
	if g.IPv4Bits < 0 || g.IPv4Bits > 32 {
		return fmt.Errorf("the IPv4 prefix length is %d, want 0 to 32", g.IPv4Bits)
	}
	if g.IPv6Bits < 0 || g.IPv6Bits > 128 {
		return fmt.Errorf("the IPv6 prefix length is %d, want 0 to 128", g.IPv6Bits)
	}
	for _, prefix := range g.NAT64 {
		if !prefix.Addr().Is6() || !slices.Contains([]int{32, 40, 48, 56, 64, 96}, prefix.Bits()) {
			return fmt.Errorf("the NAT64 prefix is %v, want an IPv6 /32, /40, /48, /56, /64 or /96", prefix)
		}
	}
	return nil
}

// Key returns the text of a's group: "192.0.2.1" for a group of one, else "2001:db8::/64", or
// [Unknown]. It may share memory with the text that a was parsed from. g must be valid.
func (g Grouping) Key(a Address) string {
	if a.ipv4Text != "" && g.IPv4Bits == 32 {
		return a.ipv4Text
	}
	if !a.IsValid() {
		return Unknown
	}
	group := g.group(a.ip)
	if group.IsSingleIP() {
		return group.Addr().String()
	}
	var text [len("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128")]byte
	if group.Addr().Is6() && group.Bits() <= 64 {
		return string(appendShortPrefix(text[:0], group))
	}
	return string(group.AppendTo(text[:0]))
}

// appendShortPrefix is [netip.Prefix.AppendTo] for an IPv6 prefix of at most 64 bits. Its longest run
// of zeros is always the last, and the search for it would be a fifth of the cost of a request.
func appendShortPrefix(text []byte, prefix netip.Prefix) []byte {
	const digits = "0123456789abcdef"
	b := prefix.Addr().As16()
	rest := binary.BigEndian.Uint64(b[:8])
	if rest == 0 {
		text = append(text, ':')
	}
	for ; rest != 0; rest <<= 16 {
		field := uint16(rest >> 48)
		for shift := (bits.Len16(field|1) - 1) &^ 3; shift >= 0; shift -= 4 {
			text = append(text, digits[field>>shift&0xf])
		}
		text = append(text, ':')
	}
	return strconv.AppendInt(append(text, ":/"...), int64(prefix.Bits()), 10)
}

// IsKey reports whether text has the form of something that [Grouping.Key] could return.
func IsKey(text string) bool {
	// Most other text is rejected here, without the error that a failed parse allocates.
	separated := false
	for i := range len(text) {
		switch c := text[i]; {
		case c == '.' || c == ':' || c == '/':
			separated = true
		case (c < '0' || c > '9') && (c < 'a' || c > 'f'):
			return text == Unknown
		}
	}
	if !separated {
		return false
	}
	address, _, _ := strings.Cut(text, "/")
	_, err := netip.ParseAddr(address)
	return err == nil
}

func (g Grouping) group(ip netip.Addr) netip.Prefix {
	ip = g.unwrap(ip)
	length := g.IPv6Bits
	switch {
	case ip.Is4():
		length = g.IPv4Bits
	case localNAT64.Contains(ip):
		// The operator chooses where the IPv4 address is, so only the whole address identifies a client.
		length = 128
	}
	return netip.PrefixFrom(ip, length).Masked()
}

// unwrap returns the IPv4 address that ip embeds, or else ip.
func (g Grouping) unwrap(ip netip.Addr) netip.Addr {
	if ip.Is4() {
		return ip
	}
	b := ip.As16()
	for _, prefix := range g.NAT64 {
		if prefix.Contains(ip) {
			return embeddedAfter(prefix.Bits()/8, b)
		}
	}
	switch {
	case b[0] == 0: // no ordinary address starts with a zero byte
		if lastFourBytes.Contains(Address{ip: ip}) && !ip.IsLoopback() && !ip.IsUnspecified() {
			return embeddedAfter(12, b)
		}
	case sixToFour.Contains(ip):
		return embeddedAfter(2, b)
	case teredo.Contains(ip):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]})
	}
	return ip
}

// embeddedAfter reads the four bytes that follow a prefix, skipping byte 8, which RFC 6052 reserves.
func embeddedAfter(prefixBytes int, b [16]byte) netip.Addr {
	if prefixBytes <= 8 {
		copy(b[8:], b[9:])
	}
	return netip.AddrFrom4([4]byte(b[prefixBytes:]))
}
