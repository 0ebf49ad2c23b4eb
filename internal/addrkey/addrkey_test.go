package addrkey_test

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/addrkey"
)

var defaultKeys = map[string]string{
	"198.51.100.7":                         "198.51.100.7",
	"198.51.100.7:50001":                   "198.51.100.7",
	"::ffff:192.0.2.1":                     "192.0.2.1",
	"[::ffff:c000:202]:80":                 "192.0.2.2",
	"64:ff9b::192.0.2.3":                   "192.0.2.3",
	"::ffff:0:192.0.2.4":                   "192.0.2.4",
	"::192.0.2.5":                          "192.0.2.5",
	"2002:c000:206:1234::9":                "192.0.2.6",
	"2001:0:4136:e378:8000:63bf:3fff:fdd2": "192.0.2.45",
	"64:ff9b:1::192.0.2.7":                 "64:ff9b:1::c000:207",
	"2001:db8:1:2:0:5efe:192.0.2.8":        "2001:db8:1:2::/64",
	"2001:db8:1:2::1":                      "2001:db8:1:2::/64",
	"[2001:db8:1:2::2]":                    "2001:db8:1:2::/64",
	"[2001:db8:1:2::2]:443":                "2001:db8:1:2::/64",
	"[fe80::1%eth0]:443":                   "fe80::/64",
	"fe80::1%eth1":                         "fe80::/64",
	"::1":                                  "::/64",
	"":                                     addrkey.Unknown,
	"@":                                    addrkey.Unknown,
	":80":                                  addrkey.Unknown,
	"[]:80":                                addrkey.Unknown,
	"example.com:80":                       addrkey.Unknown,
	"192.0.2.01":                           addrkey.Unknown,
	"192.0.2.1:":                           addrkey.Unknown,
	"192.0.2.1:http":                       addrkey.Unknown,
	"[2001:db8::1":                         addrkey.Unknown,
	"fe80::1%" + strings.Repeat("z", 200):  addrkey.Unknown,
}

func TestDefaultKeys(t *testing.T) {
	for text, want := range defaultKeys {
		assert.Equal(t, want, addrkey.Default().Key(addrkey.Parse(text)), text)
	}
}

func TestIsKey(t *testing.T) {
	for _, key := range defaultKeys {
		assert.True(t, addrkey.IsKey(key), key)
	}
	for _, text := range []string{"", "alice", "deadbeef", "12:34", "1.2.3", "/", "192.0.2.1x"} {
		assert.False(t, addrkey.IsKey(text), text)
	}
}

func TestPrefixLengthsAreSettable(t *testing.T) {
	wide := addrkey.Grouping{IPv4Bits: 24, IPv6Bits: 48}
	assert.Equal(t, "192.0.2.0/24", wide.Key(addrkey.Parse("192.0.2.9:1")))
	assert.Equal(t, "192.0.2.0/24", wide.Key(addrkey.Parse("64:ff9b::192.0.2.9")))
	assert.Equal(t, "2001:db8:1::/48", wide.Key(addrkey.Parse("2001:db8:1:2::1")))
	assert.Equal(t, "2001:db8::1", addrkey.Grouping{IPv6Bits: 128}.Key(addrkey.Parse("2001:db8::1")))
}

func TestAnIPv6KeyMatchesNetipsFormat(t *testing.T) {
	fields := []string{"0", "1", "a0", "f00", "ffff"}
	for i := range 625 {
		text := strings.Join([]string{fields[i%5], fields[i/5%5], fields[i/25%5], fields[i/125], "1:0:0:1"}, ":")
		for bits := range 128 {
			want := netip.PrefixFrom(netip.MustParseAddr(text), bits).Masked().String()
			require.Equal(t, want, addrkey.Grouping{IPv6Bits: bits}.Key(addrkey.Parse(text)))
		}
	}
}

func TestNAT64PrefixOfEachLength(t *testing.T) {
	for prefix, address := range map[string]string{
		"3fff:1::/32":         "3fff:1:c633:6407::",
		"3fff:1:200::/40":     "3fff:1:2c6:3364:7::",
		"3fff:1:2::/48":       "3fff:1:2:c633:64:700::",
		"3fff:1:2:300::/56":   "3fff:1:2:3c6:33:6407::",
		"3fff:1:2:3::/64":     "3fff:1:2:3:c6:3364:700:0",
		"64:ff9b:1:fffe::/96": "64:ff9b:1:fffe::c633:6407",
	} {
		grouping := addrkey.Default()
		grouping.NAT64 = []netip.Prefix{netip.MustParsePrefix(prefix)}
		require.NoError(t, grouping.Validate())
		assert.Equal(t, "198.51.100.7", grouping.Key(addrkey.Parse(address)), prefix)
	}
}

func TestValidateNamesTheField(t *testing.T) {
	require.ErrorContains(t, addrkey.Grouping{IPv4Bits: 33}.Validate(), "IPv4 prefix length is 33")
	require.ErrorContains(t, addrkey.Grouping{IPv6Bits: -1}.Validate(), "IPv6 prefix length is -1")
	for _, prefix := range []netip.Prefix{{}, netip.MustParsePrefix("192.0.2.1/32"), netip.MustParsePrefix("3fff::/100")} {
		require.ErrorContains(t, addrkey.Grouping{NAT64: []netip.Prefix{prefix}}.Validate(), "NAT64")
	}
	_, err := addrkey.NewNetworks(netip.Prefix{})
	require.Error(t, err)
}

func networks(t testing.TB, prefix string) addrkey.Networks {
	t.Helper()
	set, err := addrkey.NewNetworks(netip.MustParsePrefix(prefix))
	require.NoError(t, err)
	return set
}

func TestOnlyTheMappedFormIsInAnIPv4Network(t *testing.T) {
	for _, prefix := range []string{"10.0.0.0/8", "::ffff:10.0.0.0/104"} {
		set := networks(t, prefix)
		assert.True(t, set.Contains(addrkey.Parse("10.0.0.1")))
		assert.True(t, set.Contains(addrkey.Parse("::ffff:10.0.0.1")))
		assert.False(t, set.Contains(addrkey.Parse("2002:a00:1::")))
		assert.False(t, set.Contains(addrkey.Parse("64:ff9b::10.0.0.1")))
		assert.False(t, set.Contains(addrkey.Address{}))
	}
}

func TestForwarded(t *testing.T) {
	const peer, client = "10.0.0.1", "198.51.100.7"
	for name, c := range map[string]struct {
		lines []string
		want  string
	}{
		"no header":                       {nil, peer},
		"two lines":                       {[]string{"192.0.2.1", client + ", 10.0.0.2"}, client},
		"on the first line":               {[]string{"192.0.2.1," + client, "", "10.0.0.2"}, client},
		"ports":                           {[]string{client + ":50001,\t10.0.0.2:80"}, client},
		"empty elements":                  {[]string{"," + client + ", ,10.0.0.2,"}, client},
		"only proxies":                    {[]string{"10.0.0.3, 10.0.0.2"}, peer},
		"invalid entry before the client": {[]string{"192.0.2.1, unknown, 10.0.0.2"}, peer},
		"invalid entry beyond the client": {[]string{strings.Repeat("x", 1<<20) + "," + client}, client},
		"a long entry":                    {[]string{"x" + strings.Repeat(" ", 1<<20) + client}, peer},
		"the last hop read":               {[]string{client + strings.Repeat(",10.0.0.2", addrkey.MaxHops-1)}, client},
		"a hop too far":                   {[]string{client + strings.Repeat(",10.0.0.2", addrkey.MaxHops)}, peer},
		"a line too far":                  {append([]string{client}, make([]string, addrkey.MaxHops)...), peer},
	} {
		got, _ := addrkey.Addresses.Client(addrkey.Parse(peer), c.lines, networks(t, "10.0.0.0/8"))
		assert.Equal(t, c.want, got.IP().String(), name)
	}
}

func TestTheSyntaxOfOtherHeaders(t *testing.T) {
	const unreadable = ""
	for name, clients := range map[string]map[string]string{
		"Forwarded": {
			`for=192.0.2.1;proto=https`:                                "192.0.2.1",
			`for=192.0.2.1;proto=https, for="[2001:db8::1]:4711"`:      "2001:db8::1",
			`proto=http; For="192.0.2.1:80";by=10.0.0.3, for=10.0.0.2`: "192.0.2.1",
			`for="[2001:db8::1]:_hidden"`:                              "2001:db8::1",
			`for="198.51.100.9, for=192.0.2.1`:                         "192.0.2.1",
			`for=192.0.2.1;host="a,for=198.51.100.9"`:                  "192.0.2.1",
			`for=192.0.2.1;host="a\";for=198.51.100.9;b=\"\\"`:         "192.0.2.1",
			`for=192.0.2.1;host=` + strings.Repeat("a", 253):           "192.0.2.1",
			`for=192.0.2.1;host=a;for=198.51.100.9`:                    unreadable,
			`for=198.51.100.9, for=unknown`:                            unreadable,
			`for=198.51.100.9, by=192.0.2.1`:                           unreadable,
			`192.0.2.1`:                                                unreadable,
		},
		"CloudFront-Viewer-Address": {
			"192.0.2.1:46532":            "192.0.2.1",
			"2001:db8:1:2:3:4:5:6:46532": "2001:db8:1:2:3:4:5:6",
			"2001:db8::a:b:c:d:443":      "2001:db8::a:b:c:d",
			"[2001:db8::1]:443":          "2001:db8::1",
			"443":                        unreadable,
		},
	} {
		for line, want := range clients {
			got, readable := addrkey.SyntaxOf(name).Client(addrkey.Address{}, []string{line}, networks(t, "10.0.0.0/8"))
			assert.Equal(t, addrkey.Parse(want).IP(), got.IP(), line)
			assert.Equal(t, want != unreadable, readable, line)
		}
	}
}

func TestAnIPv4KeyAllocatesNothing(t *testing.T) {
	proxies, lines := networks(t, "10.0.0.0/8"), []string{"198.51.100.7, 10.0.0.2"}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		client, _ := addrkey.Addresses.Client(addrkey.Parse("10.0.0.1:80"), lines, proxies)
		addrkey.Default().Key(client)
	}))
}

func FuzzAddressKey(f *testing.F) {
	for text := range defaultKeys {
		f.Add(text, "192.0.2.1, 10.0.0.2")
	}
	proxies, peer, grouping := networks(f, "10.0.0.0/8"), addrkey.Parse("10.0.0.1"), addrkey.Default()
	f.Fuzz(func(t *testing.T, text, forged string) {
		address := addrkey.Parse(text)
		key := grouping.Key(address)
		require.Equal(t, grouping.Key(addrkey.From(address.IP())), key, "the key depends on how the address was written")
		require.True(t, addrkey.IsKey(key))

		if len(text) > 100 {
			return
		}
		if want, err := netip.ParseAddrPort(text); err == nil {
			require.Equal(t, addrkey.From(want.Addr()).IP(), address.IP())
		} else if want, err := netip.ParseAddr(text); err == nil && !strings.Contains(text, "]") {
			require.Equal(t, addrkey.From(want).IP(), address.IP())
		}

		if !address.IsValid() || proxies.Contains(address) || strings.ContainsAny(text, ", \t") {
			return
		}
		for _, lines := range [][]string{{forged, text}, {forged + ", " + text, "10.0.0.2"}} {
			got, _ := addrkey.Addresses.Client(peer, lines, proxies)
			require.Equal(t, key, grouping.Key(got), "a client chose its key")
		}
		if !strings.ContainsAny(text, `"\_`) {
			line := forged + ", for=" + `"` + text + `";host=` + strconv.Quote(forged[:min(len(forged), 50)])
			got, _ := addrkey.SyntaxOf("Forwarded").Client(peer, []string{line}, proxies)
			require.Equal(t, key, grouping.Key(got), "a client chose its key in %s", line)
		}
	})
}
