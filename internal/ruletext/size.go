package ruletext

import (
	"math/big"
	"regexp"
	"strings"
)

// sizeUnit matches a unit of data in any letter case: a prefix, a base unit, and "ps" for "per second".
var sizeUnit = regexp.MustCompile(`(?i)^((?:[kmgt]i?)?)(b|bits?|bytes?)(ps)?$`)

// sizePrefixes is keyed by the prefix in lower case.
var sizePrefixes = map[string]struct {
	symbol string
	factor int64
}{
	"":  {"", 1},
	"k": {"k", 1e3}, "m": {"M", 1e6}, "g": {"G", 1e9}, "t": {"T", 1e12},
	"ki": {"Ki", 1 << 10}, "mi": {"Mi", 1 << 20}, "gi": {"Gi", 1 << 30}, "ti": {"Ti", 1 << 40},
}

// atSizePerSecond reports whether the next word is a unit such as Mbps, which includes its period.
func (p *parser) atSizePerSecond() bool {
	return sizeUnit.MatchString(p.peek()) && strings.HasSuffix(p.peek(), "ps")
}

// size reads the unit that follows number, and returns the amount in bytes.
func (p *parser) size(number *big.Rat, typedNumber string) (bytes *big.Rat, typed string, err error) {
	unit := p.next()
	if bytes, err = bytesIn(unit); err != nil {
		return nil, "", err
	}
	return bytes.Mul(bytes, number), typedNumber + unit, nil
}

// bytesIn returns the size of a unit that matches sizeUnit. Where the letter b leaves a doubt between
// bits and bytes, it returns an error, because the wrong guess would be off by a factor of eight.
func bytesIn(unit string) (*big.Rat, error) {
	parts := sizeUnit.FindStringSubmatch(unit)
	prefix, base, perSecond := sizePrefixes[strings.ToLower(parts[1])], parts[2], parts[3]
	switch {
	case base == "B" && perSecond == "PS":
		return nil, textError("%q could mean bits or bytes: write %[2]sbit/s or %[2]sB/s", unit, prefix.symbol)
	case strings.HasPrefix(strings.ToLower(base), "bit"), base == "b" && perSecond != "":
		return big.NewRat(prefix.factor, 8), nil
	case base == "b" && len(parts[1]) == 2 && unit == strings.ToLower(unit):
		// This is MiB typed with no capitals: in practice only bytes are counted in powers of 1,024.
	case base == "b":
		return nil, textError("%q could mean bits or bytes: write %[2]sbit or %[2]sB", unit, prefix.symbol)
	}
	return big.NewRat(prefix.factor, 1), nil
}
