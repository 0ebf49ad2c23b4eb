package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/cmd/internal/replay"
	"github.com/sluice/sluice/cmd/internal/report"
	"github.com/sluice/sluice/cmd/internal/traffic"
)

type simulateCommand struct {
	commonFlags
	Pattern []string `enum:"${patterns}" default:"${patterns}" placeholder:"NAME" help:"Run only these of ${patterns}."`
	Periods int      `default:"12" placeholder:"N" help:"How long each pattern runs, in periods of the limit (default ${default})."`
	Seed    uint64   `default:"1" placeholder:"N" help:"The same seed gives the same traffic (default ${default})."`
}

func patternNames() string {
	var names []string
	for _, p := range traffic.Patterns() {
		names = append(names, p.Name)
	}
	return strings.Join(names, ",")
}

func (c *simulateCommand) Validate() error {
	switch {
	case c.rules() == nil:
		return errNoRule
	case c.rate().limit == 0:
		return errors.New("the first rule has no rate to scale the traffic to: give one with --limit")
	case c.Periods < traffic.MinPeriods:
		return fmt.Errorf("--periods is %d, want %d or more", c.Periods, traffic.MinPeriods)
	case len(c.Pattern) == 0:
		return errors.New("--pattern needs one of " + patternNames())
	}
	return c.check()
}

func (c *simulateCommand) Run(std streams) error {
	load := traffic.Load{Limit: c.rate().limit, Per: c.rate().per, Periods: c.Periods, Seed: c.Seed}
	patterns := slices.DeleteFunc(traffic.Patterns(), func(p traffic.Pattern) bool { return !slices.Contains(c.Pattern, p.Name) })
	expected := 0.0
	for _, p := range patterns {
		expected += p.Expected(load)
	}
	if expected > float64(c.MaxEvents) {
		return fmt.Errorf("too many requests: this would make about %.0f, and the limit is %d; "+
			"raise it with --max-events, or lower --limit or --periods", expected, c.MaxEvents)
	}
	r, err := c.simulate(patterns, load, std)
	if err != nil {
		return err
	}
	return c.write(r, std)
}

func (c *simulateCommand) simulate(patterns []traffic.Pattern, load traffic.Load, std streams) (*report.Report, error) {
	bar := newProgress(std.err, "simulating", -1, false)
	defer bar.close()
	var simulations []replay.Simulation
	var tables []*arrivals.Table
	for _, p := range patterns {
		s, err := replay.Simulate(p, load, c.rules(), c.MaxEvents)
		if err != nil {
			return nil, err
		}
		simulations, tables = append(simulations, s), append(tables, s.Table)
	}
	all := arrivals.Join(tables...)
	totals, err := replay.Run(all, c.rules(), replay.Options{})
	if err != nil {
		return nil, err
	}
	return report.OfSimulation(simulations, all, totals), nil
}
