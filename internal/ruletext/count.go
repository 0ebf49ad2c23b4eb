package ruletext

import (
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// nouns may follow an amount, and do not change it.
var nouns = []string{"r", "req", "reqs", "request", "requests", "call", "calls", "token", "tokens"}

// magnitudes are words that people write for large counts. They are known only so that an error can say what to
// write: several have a second meaning, such as minutes or bytes.
var magnitudes = map[string]int64{
	"thousand": 1e3,
	"m":        1e6, "mn": 1e6, "million": 1e6,
	"b": 1e9, "bn": 1e9, "g": 1e9, "billion": 1e9,
	"t": 1e12, "trillion": 1e12,
}

// dottedThousands matches a number whose dots would separate thousands in much of the world.
var dottedThousands = regexp.MustCompile(`^[1-9]\d{0,2}(?:\.\d{3})+$`)

func (p *parser) nounAt(i int) bool {
	return i < len(p.words) && slices.Contains(nouns, strings.ToLower(p.words[i]))
}

// magnitudeError reads the word of magnitudes that follows a number, and says how to write the count.
func (p *parser) magnitudeError(number *big.Rat) error {
	count, _ := number.Mul(number, big.NewRat(magnitudes[p.peek()], 1)).Float64()
	digits := strconv.FormatFloat(count, 'f', -1, 64)
	if sizeUnit.MatchString(p.peek()) {
		return textError("%q could mean bytes or billion: write %s for a count, or leave out the noun for bytes", p.next(), digits)
	}
	return textError("%q is not read after a number: write %s for a count, or a unit such as MB for bytes", p.next(), digits)
}

// dottedThousandsError is for a number that matches dottedThousands. The wrong guess would be off by a factor of 1,000.
func dottedThousandsError(typed string) error {
	whole := strings.ReplaceAll(typed, ".", "")
	if strings.Count(typed, ".") > 1 {
		return textError("a dot does not separate thousands, as in %q: write %s", typed, whole)
	}
	decimal := strings.TrimSuffix(strings.TrimRight(typed, "0"), ".")
	if decimal == typed {
		decimal += "0"
	}
	return textError("the dot in %q could separate thousands or decimals: write %s or %s", typed, whole, decimal)
}
