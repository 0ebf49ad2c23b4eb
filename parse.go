package sluice

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
)

// maxRuleText is twice what the longest flat All takes.
const maxRuleText = 4096

// ParseRule reads a rule as people type it, in any letter case and spacing. It is the inverse of
// [Rule.String].
//
//	token-bucket 100/s burst=200      leaky-bucket 0.5/s capacity=100    fixed-window 5000/h
//	sliding-window 100/1m slots=60    sliding-log 5/15m                  weighted-window 100 per minute
//	token-bucket 10MiB/s              unlimited                          blocked
//	token-bucket 10/s; fixed-window 1000/day
//
// Semicolons make an [All], and so do parentheses. [ParseRate] describes the rates. A rate that is
// not whole stretches the period, so 2.5/s is 5 per 2 s; a bucket's size then defaults to the rate
// as written, rounded up.
//
// Text of more than 4,096 bytes is refused. Every error wraps [ErrInvalidRule].
func ParseRule(text string) (Rule, error) {
	p, err := newRuleParser(text)
	if err != nil {
		return nil, err
	}
	members, err := p.members()
	if err != nil {
		return nil, err
	}
	if p.peek() != "" {
		return nil, p.expected(`";" or the end`)
	}
	var rule Rule = members
	if len(members) == 1 {
		rule = members[0]
	}
	if err := Validate(rule); err != nil {
		return nil, err
	}
	return rule, nil
}

// ruleWord matches a number, a name, or any other one character but space. The first two are
// generous, so that an error can quote the whole of a malformed one.
var ruleWord = regexp.MustCompile(`[-+]?[.\d](?:[\d._]|,\d)*(?:[eE][-+]?\d+)?|\pL+(?:[-_]\pL+)*|[^\s\pZ]`)

// ruleParser holds the words that are still to be read, as they were typed.
type ruleParser struct{ words []string }

func newRuleParser(text string) (*ruleParser, error) {
	if len(text) > maxRuleText {
		return nil, textError("the text is %d bytes long, and at most %d are read", len(text), maxRuleText)
	}
	return &ruleParser{words: ruleWord.FindAllString(text, -1)}, nil
}

func textError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidRule, fmt.Sprintf(format, args...))
}

// peek returns the next word in lower case, or "" at the end.
func (p *ruleParser) peek() string {
	if len(p.words) == 0 {
		return ""
	}
	return strings.ToLower(p.words[0])
}

func (p *ruleParser) next() string {
	word := p.words[0]
	p.words = p.words[1:]
	return word
}

// accept reads the next word if it is one of those given.
func (p *ruleParser) accept(words ...string) bool {
	for _, word := range words {
		if p.peek() == word {
			p.next()
			return true
		}
	}
	return false
}

func (p *ruleParser) expected(what string) error {
	if len(p.words) == 0 {
		return textError("expected %s, but the text ends", what)
	}
	return textError("expected %s, found %q", what, p.words[0])
}

func (p *ruleParser) atMemberEnd() bool {
	word := p.peek()
	return word == "" || word == ";" || word == ")"
}

func (p *ruleParser) members() (All, error) {
	var members All
	for {
		member, err := p.member()
		if err != nil {
			return nil, err
		}
		members = append(members, member)
		if !p.accept(";") || p.atMemberEnd() {
			return members, nil
		}
	}
}

func (p *ruleParser) member() (Rule, error) {
	switch {
	case p.accept("unlimited"):
		return Unlimited{}, nil
	case p.accept("blocked"):
		return Blocked{}, nil
	case p.accept("("):
		members, err := p.members()
		if err == nil && !p.accept(")") {
			err = p.expected(`")"`)
		}
		return members, err
	case p.atNumber():
		return nil, p.bareRate()
	}
	for _, syntax := range ruleSyntaxes {
		if p.acceptName(syntax.name) {
			return p.rated(syntax)
		}
	}
	return nil, p.expected("token-bucket, leaky-bucket, fixed-window, sliding-window, sliding-log, " +
		"weighted-window, unlimited or blocked")
}

// bareRate refuses to guess: the two likely meanings differ by a factor of two.
func (p *ruleParser) bareRate() error {
	r, err := p.rate()
	if err != nil {
		return err
	}
	return textError(`the rate %[1]q needs an algorithm: "token-bucket %[1]s" allows a burst and refills smoothly, `+
		`so up to twice the limit can pass in one period; "sliding-window %[1]s" never passes more than the limit in any period`,
		rateText(r.limit, r.per))
}

// acceptName reads a two-part name, joined by a hyphen, an underscore, space or nothing.
func (p *ruleParser) acceptName(name string) bool {
	first, second, _ := strings.Cut(name, "-")
	if p.accept(name, first+"_"+second, first+second) {
		return true
	}
	start := *p
	if p.accept(first) {
		p.accept("-")
		if p.accept(second) {
			return true
		}
	}
	*p = start
	return false
}

// ruleSyntax describes the text of a rule that has a rate.
type ruleSyntax struct {
	name      string
	option    string // "" if it has none
	maxOption int64
	isBucket  bool
	build     func(limit int64, per time.Duration, option int64) Rule
}

var ruleSyntaxes = []ruleSyntax{
	{"token-bucket", "burst", math.MaxInt64, true, func(limit int64, per time.Duration, burst int64) Rule {
		return TokenBucket{Limit: limit, Per: per, Burst: burst}
	}},
	{"leaky-bucket", "capacity", math.MaxInt64, true, func(limit int64, per time.Duration, capacity int64) Rule {
		return LeakyBucket{Limit: limit, Per: per, Capacity: capacity}
	}},
	{"sliding-window", "slots", math.MaxInt32, false, func(limit int64, per time.Duration, slots int64) Rule {
		return SlidingWindow{Limit: limit, Per: per, Slots: int(slots)}
	}},
	{name: "fixed-window", build: func(limit int64, per time.Duration, _ int64) Rule {
		return FixedWindow{Limit: limit, Per: per}
	}},
	{name: "sliding-log", build: func(limit int64, per time.Duration, _ int64) Rule {
		return SlidingLog{Limit: limit, Per: per}
	}},
	{name: "weighted-window", build: func(limit int64, per time.Duration, _ int64) Rule {
		return WeightedWindow{Limit: limit, Per: per}
	}},
}

// rated reads what follows a rule's name.
func (p *ruleParser) rated(syntax ruleSyntax) (Rule, error) {
	p.accept(":")
	r, err := p.rate()
	if err != nil {
		return nil, err
	}
	option, err := p.option(syntax)
	if err != nil {
		return nil, err
	}
	// Left to default to Limit, the burst of 1.001/s would be 1,001.
	if option == 0 && syntax.isBucket && r.written != r.limit {
		option = r.written
	}
	return syntax.build(r.limit, r.per, option), nil
}

func (p *ruleParser) option(syntax ruleSyntax) (int64, error) {
	p.accept(",")
	switch {
	case p.atMemberEnd():
		return 0, nil
	case syntax.option == "":
		return 0, p.expected(fmt.Sprintf(`";" or the end (%s has no options)`, syntax.name))
	case !p.accept(syntax.option):
		return 0, p.expected(fmt.Sprintf(`%s=N, ";" or the end`, syntax.option))
	}
	p.accept("=", ":")
	value, typed, err := p.amount("a number for " + syntax.option)
	if err != nil {
		return 0, err
	}
	if !value.IsInt() || !value.Num().IsInt64() || value.Num().Int64() > syntax.maxOption {
		return 0, textError("%s %q must be a whole number, at most %d", syntax.option, typed, syntax.maxOption)
	}
	return value.Num().Int64(), nil
}
