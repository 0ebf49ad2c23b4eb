// Package ruletext reads and writes rules as text. The names and options come from the table of kinds.
// sluice.ParseRule and sluice.ParseRate document the syntax.
package ruletext

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/spec"
)

// MaxLength is twice what the longest flat All takes.
const MaxLength = 4096

// Parse reads a rule, which it does not validate. NewAll joins several rules into a sluice.All.
func Parse(text string, newAll func([]spec.Rule) spec.Rule) (spec.Rule, error) {
	p, err := newParser(text)
	if err != nil {
		return nil, err
	}
	p.newAll = newAll
	members, err := p.members()
	switch {
	case err != nil:
		return nil, err
	case p.peek() != "":
		return nil, p.expected(`";" or the end`)
	case len(members) == 1:
		return members[0], nil
	}
	return newAll(members), nil
}

// ruleWord matches a number, a name, or any other one character but space. The first two match
// too much on purpose, so that an error can quote the whole of a malformed one.
var ruleWord = regexp.MustCompile(`[-+]?[.\d](?:[\d._]|,\d)*(?:[eE][-+]?\d+)?|\pL+(?:[-_]\pL+)*|[^\s\pZ]`)

// parser holds the words that are still to be read, as they were typed.
type parser struct {
	words  []string
	newAll func([]spec.Rule) spec.Rule
}

func newParser(text string) (*parser, error) {
	if len(text) > MaxLength {
		return nil, textError("the text is %d bytes long, and at most %d are read", len(text), MaxLength)
	}
	return &parser{words: ruleWord.FindAllString(text, -1)}, nil
}

func textError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", spec.ErrInvalidRule, fmt.Sprintf(format, args...))
}

// peek returns the next word in lower case, or "" at the end.
func (p *parser) peek() string {
	if len(p.words) == 0 {
		return ""
	}
	return strings.ToLower(p.words[0])
}

func (p *parser) next() string {
	word := p.words[0]
	p.words = p.words[1:]
	return word
}

// accept reads the next word if it is one of those given.
func (p *parser) accept(words ...string) bool {
	found := slices.Contains(words, p.peek())
	if found {
		p.next()
	}
	return found
}

func (p *parser) expected(what string) error {
	if len(p.words) == 0 {
		return textError("expected %s, but the text ends", what)
	}
	return textError("expected %s, found %q", what, p.words[0])
}

func (p *parser) atMemberEnd() bool { return slices.Contains([]string{"", ";", ")"}, p.peek()) }

func (p *parser) members() ([]spec.Rule, error) {
	var members []spec.Rule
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

func (p *parser) member() (spec.Rule, error) {
	switch {
	case p.accept("("):
		members, err := p.members()
		if err == nil && !p.accept(")") {
			err = p.expected(`")"`)
		}
		return p.newAll(members), err
	case p.atNumber():
		return nil, p.bareRate()
	}
	var names []string
	for _, kind := range spec.Kinds() {
		if p.acceptName(kind.Name) {
			return p.parameters(kind)
		}
		names = append(names, kind.Name)
	}
	last := len(names) - 1
	return nil, p.expected(strings.Join(names[:last], ", ") + " or " + names[last])
}

// bareRate is the error for a rule that starts with its rate. With no algorithm it refuses to guess: the
// two likely meanings differ by a factor of two.
func (p *parser) bareRate() error {
	r, err := p.rate()
	if err != nil {
		return err
	}
	for ; !p.atMemberEnd(); p.next() {
		for _, kind := range spec.Kinds() {
			if !kind.Stateless() && p.acceptName(kind.Name) {
				return textError(`the algorithm comes before the rate: start with "%s %s"`, kind.Name, rateText(r.limit, r.per))
			}
		}
	}
	return textError(`the rate %[1]q needs an algorithm: "token-bucket %[1]s" allows a burst and refills smoothly, `+
		`so up to twice the limit can pass in one period; "sliding-window %[1]s" never passes more than the limit in any period`,
		rateText(r.limit, r.per))
}

// acceptName reads a name. Its two parts may be joined by a hyphen, an underscore, space or nothing.
func (p *parser) acceptName(name string) bool {
	for _, joint := range []string{"-", "_", "", " ", " - "} {
		words := strings.Fields(strings.ReplaceAll(name, "-", joint))
		if len(words) <= len(p.words) && slices.EqualFunc(words, p.words[:len(words)], strings.EqualFold) {
			p.words = p.words[len(words):]
			return true
		}
	}
	return false
}

// parameters reads what follows a rule's name.
func (p *parser) parameters(kind *spec.Kind) (spec.Rule, error) {
	if kind.Stateless() {
		return spec.Spec{Kind: kind}.Rule(), nil
	}
	p.accept(":")
	r, err := p.rate()
	if err != nil {
		return nil, err
	}
	option, err := p.option(kind, r.hasNoun)
	if err != nil {
		return nil, err
	}
	s := spec.Spec{Kind: kind, Limit: r.limit, Per: r.per}
	switch {
	case !kind.Bucket:
		s.Slots = int(option)
	case option == 0 && r.written != r.limit:
		s.Capacity = r.written // Left to default to Limit, the burst of 1.01/s would be 101.
	default:
		s.Capacity = option
	}
	return s.Rule(), nil
}

func (p *parser) option(kind *spec.Kind, afterNoun bool) (int64, error) {
	p.accept(",")
	switch {
	case p.atMemberEnd():
		return 0, nil
	case kind.Option == "":
		return 0, p.expected(fmt.Sprintf(`";" or the end (%s has no options)`, kind.Name))
	case !p.accept(kind.Option):
		return 0, p.expected(fmt.Sprintf(`%s=N, ";" or the end`, kind.Option))
	}
	p.accept("=", ":")
	value, typed, err := p.amount("a number for "+kind.Option, afterNoun)
	if err != nil {
		return 0, err
	}
	if value.Sign() == 0 {
		return 0, textError("%[1]s=%[2]s could mean none or the default: write %[1]s=1 for the least, or leave it out", kind.Option, typed)
	}
	most := int64(math.MaxInt32) // Slots is an int
	if kind.Bucket {
		most = math.MaxInt64
	}
	if !value.IsInt() || !value.Num().IsInt64() || value.Num().Int64() > most {
		return 0, textError("%s %q must be a whole number, at most %d", kind.Option, typed, most)
	}
	return value.Num().Int64(), nil
}
