package sluice

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/ruletext"
	"github.com/sluice/sluice/internal/spec"
)

// maxTextDepth keeps the text of an All that contains itself finite.
const maxTextDepth = 16

// ParseRule reads a rule as people type it, with any spacing. It is the inverse of
// [Rule.String].
//
//	token-bucket 100/s burst=200      leaky-bucket 0.5/s capacity=100    fixed-window 5000/h
//	sliding-window 100/1m slots=60    sliding-log 5/15m                  weighted-window 100 per minute
//	token-bucket 10MiB/s              unlimited                          blocked
//	token-bucket 10/s; fixed-window 1000/day
//
// Semicolons make an [All], and so do parentheses. [ParseRate] describes the rates. A rate that is
// not whole stretches the period, so 2.5/s is 5 per 2 s; a bucket's size then defaults to the rate
// as written, rounded up. An option of 0, such as burst=0, is an error: leave it out for the default.
//
// Text of more than 4,096 bytes is refused. Every error wraps [ErrInvalidRule].
func ParseRule(text string) (Rule, error) {
	parsed, err := ruletext.Parse(text, func(members []spec.Rule) spec.Rule {
		all := make(All, len(members))
		for i, member := range members {
			all[i] = member.(Rule)
		}
		return all
	})
	if err == nil {
		err = Validate(parsed.(Rule))
	}
	if err != nil {
		return nil, err
	}
	return parsed.(Rule), nil
}

// ParseRate reads a rate with no algorithm:
//
//	100/s    100 per minute    5/15m    10r/s    1,000 requests/day    2/1h30m    10MiB/s    50Mbps
//
// An amount may end in k (1,000), in kB, MB, GB or TB (powers of 1,000), or in KiB, MiB, GiB or TiB
// (powers of 1,024). Bits, as in Mbit/s or Mbps, are converted to bytes. A period is in ns, us, ms, s,
// m, h, days or weeks. Letter case is free, but text with two common meanings is an error:
// Mb (bits or bytes), a period of M (minutes or months), 1B tokens (bytes or billion), and 10.000 (ten or ten thousand).
// Decimals are exact: an amount that is not whole stretches the period, so 0.5/s is 1 per 2 s.
//
// Both results are positive. Every error wraps [ErrInvalidRule].
func ParseRate(text string) (limit int64, per time.Duration, err error) {
	return ruletext.ParseRate(text)
}

// String returns text such as "token-bucket 100/s burst=200".
func (r TokenBucket) String() string { return ruletext.Format(r) }

// String returns text such as "leaky-bucket 1/2s capacity=100".
func (r LeakyBucket) String() string { return ruletext.Format(r) }

// String returns text such as "fixed-window 5000/h".
func (r FixedWindow) String() string { return ruletext.Format(r) }

// String returns text such as "sliding-window 100/m slots=60".
func (r SlidingWindow) String() string { return ruletext.Format(r) }

// String returns text such as "sliding-log 5/15m".
func (r SlidingLog) String() string { return ruletext.Format(r) }

// String returns text such as "weighted-window 100/m".
func (r WeightedWindow) String() string { return ruletext.Format(r) }

// String returns "unlimited".
func (r Unlimited) String() string { return ruletext.Format(r) }

// String returns "blocked".
func (r Blocked) String() string { return ruletext.Format(r) }

// String joins the members with "; ". An All of one member, or inside another, is in parentheses.
func (r All) String() string {
	var text strings.Builder
	r.writeText(&text, 0)
	return text.String()
}

func (r All) writeText(text *strings.Builder, depth int) {
	if depth > 0 || len(r) < 2 {
		text.WriteByte('(')
		defer text.WriteByte(')')
	}
	for i, member := range r {
		if i > 0 {
			text.WriteString("; ")
		}
		if depth > maxTextDepth || text.Len() > ruletext.MaxLength {
			text.WriteString("...")
			return
		}
		if nested, ok := member.(All); ok {
			nested.writeText(text, depth+1)
		} else {
			fmt.Fprint(text, member) // prints a nil member, where calling String would panic
		}
	}
}

// RuleValue holds a rule in a flag or a config file, as the text of [ParseRule]. It is a flag.Value,
// an encoding.TextMarshaler and an encoding.TextUnmarshaler, so JSON, YAML and TOML take it as a
// string. Unlike a [Rule], which may be an [All], it is always safe to compare with ==.
//
// The zero value holds no rule, so a setting that was left out is an error from [New], and never means
// that there is no limit.
type RuleValue struct{ text string }

// NewRuleValue returns a RuleValue that holds rule, such as a flag's default.
func NewRuleValue(rule Rule) (RuleValue, error) {
	if err := Validate(rule); err != nil {
		return RuleValue{}, err
	}
	return RuleValue{rule.String()}, nil
}

// Rule returns the rule, or nil for the zero value. It parses on each call: keep the result.
func (v RuleValue) Rule() Rule {
	rule, _ := ParseRule(v.text) // only the zero value's text fails, and gives nil
	return rule
}

// IsZero reports whether v holds no rule.
func (v RuleValue) IsZero() bool { return v.text == "" }

// String returns the rule's text, or "" for the zero value.
func (v RuleValue) String() string { return v.text }

// Set parses text. On an error v stays as it was.
func (v *RuleValue) Set(text string) error {
	rule, err := ParseRule(text)
	if err != nil {
		return err
	}
	v.text = rule.String()
	return nil
}

// Type names the value in the help of github.com/spf13/pflag.
func (RuleValue) Type() string { return "rule" }

// MarshalText returns [RuleValue.String].
func (v RuleValue) MarshalText() ([]byte, error) { return []byte(v.text), nil }

// UnmarshalText is [RuleValue.Set], but reads empty text as the zero value, which is written so.
func (v *RuleValue) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*v = RuleValue{}
		return nil
	}
	return v.Set(string(text))
}
