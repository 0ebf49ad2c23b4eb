package sluice

// RuleValue holds a rule in a flag or a config file, as the text of [ParseRule]. It is a flag.Value,
// an encoding.TextMarshaler and an encoding.TextUnmarshaler, so JSON, YAML and TOML take it as a
// string. Unlike a [Rule], which may be an [All], it is always safe to compare with ==.
//
// The zero value holds no rule, so a setting that was left out is an error from [New], and never an
// open door.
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
