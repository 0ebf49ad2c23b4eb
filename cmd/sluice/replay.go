package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"time"

	"github.com/sluice/sluice/cmd/internal/accesslog"
	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/cmd/internal/replay"
	"github.com/sluice/sluice/cmd/internal/report"
	"github.com/sluice/sluice/internal/addrkey"
)

type replayCommand struct {
	Files []string `arg:"" optional:"" name:"file" help:"Common or Combined logs, JSON lines, CSV or TSV; gzipped or not; in any order. With none, or -, standard input."`

	commonFlags
	Suggest share `placeholder:"99%" help:"Find each algorithm's lowest limit at which this share of clients have no request refused (99% if no share follows)."`
	Top     int   `default:"10" placeholder:"N" help:"How many of the most refused clients to list (default ${default})."`

	Key          accesslog.Key  `group:"Clients" default:"address" placeholder:"KEY" help:"address (the default), forwarded, global, or the name of a field."`
	TrustedProxy []network      `group:"Clients" placeholder:"CIDR" help:"With --key forwarded, further proxies to skip in the list."`
	IPv4Prefix   int            `group:"Clients" name:"ipv4-prefix" default:"32" placeholder:"BITS" help:"Group IPv4 addresses by this prefix (default ${default})."`
	IPv6Prefix   int            `group:"Clients" name:"ipv6-prefix" default:"64" placeholder:"BITS" help:"Group IPv6 addresses by this prefix (default ${default})."`
	NAT64        []netip.Prefix `group:"Clients" name:"nat64" placeholder:"CIDR" help:"Your own NAT64 prefixes, whose addresses count as the IPv4 ones inside."`

	TimeField string `group:"Times" placeholder:"NAME" help:"The column or JSON field that holds the time, if its name is not a usual one."`
	TimeUnit  string `group:"Times" enum:"auto,s,ms,us,ns,days" default:"auto" placeholder:"UNIT" help:"What a numeric time counts: s, ms, us, ns, or days as in a spreadsheet."`
	DateOrder string `group:"Times" enum:",dmy,mdy" default:"" placeholder:"ORDER" help:"How to read 01/02/2026: dmy or mdy."`
}

var timeUnits = map[string]time.Duration{
	"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond, "days": accesslog.SpreadsheetDays,
}

func (c *replayCommand) Validate() error {
	switch {
	case c.rules() == nil && c.Suggest == 0:
		return errNoRule
	case c.Top < 0:
		return fmt.Errorf("--top is %d, want 0 or more", c.Top)
	case c.TrustedProxy != nil && c.Key.Source != accesslog.ByForwarded:
		return errors.New("--trusted-proxy needs --key forwarded")
	}
	_, err := c.readOptions()
	return cmp.Or(err, c.check())
}

func (c *replayCommand) readOptions() (accesslog.Options, error) {
	var prefixes []netip.Prefix
	for _, n := range c.TrustedProxy {
		prefixes = append(prefixes, n.prefix)
	}
	proxies, err := addrkey.NewNetworks(prefixes...)
	grouping := addrkey.Grouping{IPv4Bits: c.IPv4Prefix, IPv6Bits: c.IPv6Prefix, NAT64: c.NAT64}
	return accesslog.Options{
		Key: c.Key, Grouping: grouping, Proxies: proxies,
		TimeField: c.TimeField, TimeUnit: timeUnits[c.TimeUnit], DateOrder: accesslog.DateOrder(c.DateOrder),
		MaxRequests: c.MaxEvents,
	}, cmp.Or(err, grouping.Validate())
}

func (c *replayCommand) Run(std streams) error {
	log, err := c.read(std)
	if errors.Is(err, arrivals.ErrTooMany) {
		return fmt.Errorf("%w: the limit is %d; raise it with --max-events", err, c.MaxEvents)
	} else if err != nil {
		return err
	}
	r, err := c.replay(log, std)
	if err != nil {
		return err
	}
	return c.write(r, std)
}

func (c *replayCommand) replay(log accesslog.Log, std streams) (*report.Report, error) {
	rules := c.rules()
	var suggestions []replay.Suggestion
	if c.Suggest > 0 {
		var err error
		bar := newProgress(std.err, "searching", -1, false)
		suggestions, err = replay.Suggest(log.Table, cmp.Or(c.rate().per, time.Minute), float64(c.Suggest))
		if bar.close(); err != nil {
			return nil, err
		}
	}
	if rules == nil {
		for _, s := range suggestions {
			rules = append(rules, s.Rule)
		}
	}

	bar := newProgress(std.err, "replaying", int64(len(rules))*int64(log.Requests()), false)
	defer bar.close()
	opts := replay.Options{Progress: bar.add}
	if c.HTML != "" {
		opts.Bins = replay.BinsFor(log.Table)
	}
	results, err := replay.Run(log.Table, rules, opts)
	if err != nil {
		return nil, err
	}
	r := report.OfReplay(log, c.Key, results, c.Top)
	if suggestions != nil {
		r.AddSuggestions(float64(c.Suggest), suggestions)
	}
	return r, nil
}

func (c *replayCommand) read(std streams) (accesslog.Log, error) {
	if c.Files == nil {
		if isTerminal(std.in) {
			return accesslog.Log{}, errors.New("name a log file, or pipe one in")
		}
		c.Files = []string{"-"}
	}
	size, err := c.checkFiles(std)
	if err != nil {
		return accesslog.Log{}, err
	}
	opts, err := c.readOptions()
	if err != nil {
		return accesslog.Log{}, err
	}
	bar := newProgress(std.err, "reading", size, true)
	defer bar.close()
	reader := accesslog.NewReader(opts)
	for _, name := range c.Files {
		if err := readFile(reader, name, std.in, bar); err != nil {
			return accesslog.Log{}, err
		}
	}
	return reader.Log()
}

// checkFiles finds a missing file before any is read. It returns their total size, or -1 if that is unknown.
func (c *replayCommand) checkFiles(std streams) (size int64, err error) {
	page, _ := os.Stat(c.HTML) // nil if there is nothing to overwrite
	for _, name := range c.Files {
		var info os.FileInfo
		if name != "-" {
			info, err = os.Stat(name)
		} else if file, ok := std.in.(*os.File); ok {
			info, err = file.Stat()
		}
		switch {
		case err != nil:
			return 0, err
		case os.SameFile(info, page):
			return 0, fmt.Errorf("--html would overwrite the log %s", c.HTML)
		case size >= 0 && info != nil && info.Mode().IsRegular():
			size += info.Size()
		default:
			size = -1
		}
	}
	return size, nil
}

func readFile(reader *accesslog.Reader, name string, stdin io.Reader, bar *progress) error {
	if name == "-" {
		return reader.Read("standard input", io.TeeReader(stdin, bar))
	}
	file, err := os.Open(name) //nolint:gosec // the user's own argument
	if err != nil {
		return err
	}
	return errors.Join(reader.Read(name, io.TeeReader(file, bar)), file.Close())
}
