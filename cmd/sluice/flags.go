package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/cmd/internal/replay"
	"github.com/sluice/sluice/cmd/internal/report"
)

// commonFlags are those of both commands.
type commonFlags struct {
	Limit     rate       `placeholder:"RATE" help:"Compare every algorithm at this rate, such as 100/m or 5/15m."`
	Rule      []ruleFlag `placeholder:"RULE" sep:"none" help:"A rule to use in place of those of --limit, such as 'token-bucket 10/s burst=50'. Repeatable."`
	JSON      bool       `help:"Print JSON in place of tables."`
	HTML      string     `placeholder:"FILE" help:"Also write one self-contained page, with charts over time."`
	MaxEvents int        `default:"50000000" placeholder:"N" help:"Fail if there are more requests than this (default ${default})."`
}

var errNoRule = errors.New("give a rate, as in --limit 100/m, or a rule, as in --rule 'token-bucket 100/m'")

// rules returns nil if neither flag is given.
func (f *commonFlags) rules() (rules []sluice.Rule) {
	for _, r := range f.Rule {
		rules = append(rules, r.rule)
	}
	if rules == nil && f.Limit.per > 0 {
		return replay.EveryAlgorithm(f.Limit.limit, f.Limit.per)
	}
	return rules
}

// rate returns --limit, or else the first rule's.
func (f *commonFlags) rate() rate {
	if f.Limit.per > 0 || len(f.Rule) == 0 {
		return f.Limit
	}
	limit, per := replay.Rate(f.Rule[0].rule)
	return rate{limit, per}
}

func (f *commonFlags) check() error {
	if f.MaxEvents < 1 || f.MaxEvents > arrivals.MaxRequests {
		return fmt.Errorf("--max-events is %d, want 1 to %d", f.MaxEvents, arrivals.MaxRequests)
	}
	for _, rule := range f.rules() {
		if err := sluice.Validate(rule); err != nil && f.Rule == nil {
			return fmt.Errorf("--limit does not suit every algorithm, so choose some with --rule: %w", err)
		} else if err != nil {
			return fmt.Errorf("--rule: %w", err)
		}
	}
	return nil
}

func (f *commonFlags) write(r *report.Report, std streams) error {
	write := r.WriteText
	if f.JSON {
		write = r.WriteJSON
	}
	// The figures come first, so that a long replay is not lost to a mistyped path.
	if err := write(std.out); err != nil || f.HTML == "" {
		return err
	}
	var page bytes.Buffer
	if err := r.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(f.HTML, page.Bytes(), 0o666) //nolint:gosec // the umask decides, as for any output
}

type rate struct {
	limit int64
	per   time.Duration
}

func (r *rate) UnmarshalText(text []byte) (err error) {
	r.limit, r.per, err = sluice.ParseRate(string(text))
	return err
}

type ruleFlag struct{ rule sluice.Rule }

func (r *ruleFlag) UnmarshalText(text []byte) (err error) {
	r.rule, err = sluice.ParseRule(string(text))
	return err
}

// network is a prefix, or one address.
type network struct{ prefix netip.Prefix }

func (n *network) UnmarshalText(text []byte) (err error) {
	if ip, err := netip.ParseAddr(string(text)); err == nil {
		n.prefix = netip.PrefixFrom(ip, ip.BitLen())
		return nil
	}
	n.prefix, err = netip.ParsePrefix(string(text))
	return err
}

// share is a fraction of all clients, above 0 and at most 1. The zero share is a flag that was not given.
type share float64

const defaultShare = 0.99

// Decode takes the next argument only if it is meant as a share, so that the flag can be given without a value.
func (s *share) Decode(ctx *kong.DecodeContext) error {
	next := ctx.Scan.Peek()
	text, isPercent := strings.CutSuffix(next.String(), "%")
	v, err := strconv.ParseFloat(text, 64)
	if err != nil && !isPercent && next.Type != kong.FlagValueToken {
		*s = defaultShare
		return nil
	}
	ctx.Scan.Pop()
	switch {
	case err != nil || !(v > 0 && v <= 100):
		return fmt.Errorf("%q is not a share of clients, such as 99%% or 0.99", next)
	case text == "1" && !isPercent:
		return errors.New("1 could be 1% or 100%: write one of those")
	case isPercent || v > 1:
		v /= 100
	}
	*s = share(v)
	return nil
}
