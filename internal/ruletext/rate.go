package ruletext

import (
	"math/big"
	"regexp"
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
}

var amountUnits = map[string]int64{
	"k": 1e3, "b": 1, "byte": 1, "bytes": 1,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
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
var decimalNumber = regexp.MustCompile(`^(?:\d+(?:_\d+)*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d\d?)?$`)

func (p *parser) atNumber() bool { return strings.ContainsAny(p.peek(), ".0123456789") }

func (p *parser) number(what string) (value *big.Rat, typed string, err error) {
	if p.atNumber() && decimalNumber.MatchString(p.peek()) {
		if value, ok := new(big.Rat).SetString(strings.ReplaceAll(p.peek(), "_", "")); ok {
			return value, p.next(), nil
		}
	}
	return nil, "", p.expected(what + " (positive, such as 100 or 0.5)")
}

func (p *parser) amount(what string) (value *big.Rat, typed string, err error) {
	if value, typed, err = p.number(what); err != nil {
		return nil, "", err
	}
	if unit, ok := amountUnits[p.peek()]; ok {
		value.Mul(value, big.NewRat(unit, 1))
		typed += p.next()
	}
	return value, typed, nil
}

// period returns nanoseconds. It reads "s", "15m" and "1h30m".
func (p *parser) period() (total *big.Rat, typed string, err error) {
	total = new(big.Rat)
	for first := true; first || p.atNumber(); first = false {
		count, digits := big.NewRat(1, 1), ""
		if p.atNumber() {
			if count, digits, err = p.number("a number for Per"); err != nil {
				return nil, "", err
			}
		}
		unit, ok := periodUnits[p.peek()]
		if !ok {
			return nil, "", p.expected("a unit of time (ns, us, ms, s, m, h, day or week)")
		}
		total.Add(total, count.Mul(count, big.NewRat(int64(unit), 1)))
		typed += digits + p.next()
	}
	return total, typed, nil
}

func (p *parser) rate() (parsedRate, error) {
	amount, typedAmount, err := p.amount("a number for Limit")
	if err != nil {
		return parsedRate{}, err
	}
	p.accept("r", "req", "reqs", "request", "requests", "call", "calls", "token", "tokens")
	if !p.accept("/", "per", "every") {
		return parsedRate{}, p.expected(`"/" or "per" and a period after ` + typedAmount)
	}
	period, typedPeriod, err := p.period()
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
	}, nil
}
