package ruletext

import (
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
)

// ParseRate reads a rate with no algorithm.
func ParseRate(text string) (limit int64, per time.Duration, err error) {
	p, err := newParser(text)
	if err != nil {
		return 0, 0, err
	}
	r, err := p.rate()
	if err == nil && p.peek() != "" {
		return 0, 0, p.expected("the end of the rate")
	}
	return r.limit, r.per, err
}

type parsedRate struct {
	limit   int64
	per     time.Duration
	written int64 // the amount as it was typed, rounded up
	hasNoun bool
}

var periodUnits = func() map[string]time.Duration {
	units := map[string]time.Duration{}
	for unit, names := range map[time.Duration]string{
		time.Nanosecond:  "ns nanosecond nanoseconds",
		time.Microsecond: "us \u00b5s \u03bcs microsecond microseconds",
		time.Millisecond: "ms msec millisecond milliseconds",
		time.Second:      "s sec secs second seconds",
		time.Minute:      "m min mins minute minutes",
		time.Hour:        "h hr hrs hour hours",
		oneDay:           "d day days",
		oneWeek:          "w wk week weeks",
	} {
		for name := range strings.FieldsSeq(names) {
			units[name] = unit
		}
	}
	return units
}()

// decimalNumber keeps the exponent to two digits, so that a short text cannot ask for a huge number.
// A comma must separate thousands, so that a decimal comma, as in 1,5 or 0,500, is an error.
var decimalNumber = regexp.MustCompile(`^(?:(?:\d+(?:_\d+)*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d\d?)?$`)

var digitSeparators = strings.NewReplacer("_", "", ",", "")

func (p *parser) atNumber() bool { return strings.ContainsAny(p.peek(), ".0123456789") }

func (p *parser) number(what string) (value *big.Rat, typed string, err error) {
	if p.atNumber() && decimalNumber.MatchString(p.peek()) {
		if value, ok := new(big.Rat).SetString(digitSeparators.Replace(p.peek())); ok {
			return value, p.next(), nil
		}
	}
	return nil, "", p.expected(what + " (positive, such as 100 or 0.5)")
}

// amount reads a number and its unit, if it has one. It leaves a unit such as Mbps unread.
// AfterNoun says that the amount is of things that an earlier noun has named.
func (p *parser) amount(what string, afterNoun bool) (value *big.Rat, typed string, err error) {
	if dottedThousands.MatchString(p.peek()) {
		return nil, "", dottedThousandsError(p.next())
	}
	if value, typed, err = p.number(what); err != nil {
		return nil, "", err
	}
	atSize := sizeUnit.MatchString(p.peek())
	switch {
	case p.peek() == "k":
		return value.Mul(value, big.NewRat(1000, 1)), typed + p.next(), nil
	case magnitudes[p.peek()] != 0 && (!atSize || afterNoun || p.nounAt(1)):
		return nil, "", p.magnitudeError(value)
	case atSize && p.nounAt(1):
		return nil, "", textError("%q is an amount of data, so %q cannot follow it: leave out the unit or the noun", typed+p.words[0], p.words[1])
	case atSize && !p.atSizePerSecond():
		return p.size(value, typed)
	}
	return value, typed, nil
}

// period returns nanoseconds. It reads "s", "15m" and "1h30m".
func (p *parser) period() (total *big.Rat, typed string, err error) {
	total = new(big.Rat)
	for first := true; first || p.atNumber(); first = false {
		count, digits := big.NewRat(1, 1), ""
		// Format writes periods such as 1.234s, but never with a final 0.
		if dottedThousands.MatchString(p.peek()) && strings.HasSuffix(p.peek(), "0") {
			return nil, "", dottedThousandsError(p.next())
		}
		if p.atNumber() {
			if count, digits, err = p.number("a number for Per"); err != nil {
				return nil, "", err
			}
		}
		unit, ok := periodUnits[p.peek()]
		switch {
		case slices.Contains([]string{"mo", "month", "months", "y", "yr", "year", "years"}, p.peek()):
			return nil, "", textError("%q has no fixed length: write a number of days, such as 30days", p.next())
		case !ok:
			return nil, "", p.expected("a unit of time (ns, us, ms, s, m, h, day or week)")
		case first && p.words[0] == "M": // after another unit, as in 1H30M, it can only be minutes
			return nil, "", textError(`"M" could mean minutes or months: write min, or a number of days, such as 30days`)
		}
		total.Add(total, count.Mul(count, big.NewRat(int64(unit), 1)))
		typed += digits + p.next()
	}
	return total, typed, nil
}

// perPeriod reads what follows an amount, such as "requests per day".
func (p *parser) perPeriod(typedAmount string) (period *big.Rat, typed string, err error) {
	p.accept(nouns...)
	if !p.accept("/", "per", "every") {
		return nil, "", p.expected(`"/" or "per" and a period after ` + typedAmount)
	}
	return p.period()
}

func (p *parser) rate() (parsedRate, error) {
	amount, typedAmount, err := p.amount("a number for Limit", false)
	if err != nil {
		return parsedRate{}, err
	}
	hasNoun := p.nounAt(0)
	period, typedPeriod := big.NewRat(int64(time.Second), 1), "s"
	if p.atSizePerSecond() {
		amount, typedAmount, err = p.size(amount, typedAmount)
	} else {
		period, typedPeriod, err = p.perPeriod(typedAmount)
	}
	if err != nil {
		return parsedRate{}, err
	}

	limit, stretch := amount.Num(), amount.Denom()
	period.Mul(period, new(big.Rat).SetInt(stretch))
	switch {
	case limit.Sign() == 0:
		return parsedRate{}, textError(`Limit %q must be more than 0; the rule that admits nothing is "blocked"`, typedAmount)
	case !limit.IsInt64():
		return parsedRate{}, textError("Limit %q has too many digits: at most 18 always fit", typedAmount)
	case period.Sign() == 0 || !period.IsInt():
		return parsedRate{}, textError("Per %q must be a whole number of nanoseconds, at least 1", typedPeriod)
	case !period.Num().IsInt64():
		return parsedRate{}, textError("%q per %q needs a Per longer than a time.Duration's 292 years", typedAmount, typedPeriod)
	}
	written := new(big.Int).Sub(limit, big.NewInt(1))
	return parsedRate{
		limit:   limit.Int64(),
		per:     time.Duration(period.Num().Int64()),
		written: written.Quo(written, stretch).Int64() + 1,
		hasNoun: hasNoun,
	}, nil
}
