package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/cmd/internal/replay"
	"github.com/sluice/sluice/internal/spec"
)

// A document is the content that the text and HTML reports share. Every string in it is printable.
type document struct {
	Title, Summary string
	Notes          []string
	Sections       []section
}

type section struct {
	Heading, Lead string
	Table         *grid
	Code          []string
	charts        func() []drawable // drawn only in HTML
}

// A grid's cells are numbers, except those of the column Label.
type grid struct {
	Header []string
	Rows   [][]string
	Label  int
}

func (r *Report) document() document {
	d := document{Title: "Replay"}
	for _, note := range r.Notes {
		d.Notes = append(d.Notes, Printable(note))
	}
	if r.Patterns != nil {
		d.Title = "Simulation"
		d.Summary = fmt.Sprintf("%s in %s of traffic, each from one client.", counted(r.Requests, "request"), counted(len(r.Patterns), "pattern"))
		for _, p := range r.Patterns {
			d.Sections = append(d.Sections, section{
				Heading: p.Pattern, Lead: fmt.Sprintf("%s: %s.", counted(p.Requests, "request"), p.Description),
				Table: p.grid(), charts: p.simulationCharts,
			})
		}
	} else {
		d.Summary = fmt.Sprintf("%s from %s, %s to %s UTC.",
			counted(r.Requests, "request"), counted(r.Clients, "client"), r.From.Format(time.DateTime), r.To.Format(time.DateTime))
		d.Sections = append(d.Sections, section{Heading: "What each rule would have done", Table: r.grid(), charts: r.replayCharts})
		if len(r.MostRefused) > 0 {
			d.Sections = append(d.Sections, section{Heading: "Most refused clients", Table: r.clientGrid()})
		}
	}
	if r.Suggest != nil {
		d.Sections = append(d.Sections, r.suggestions())
	}
	code := section{Heading: "In Go"}
	for _, rule := range r.Rules {
		code.Code = append(code.Code, "limiter, err := sluice.NewKeyed[string]("+rule.Go+")")
	}
	d.Sections = append(d.Sections, code)
	return d
}

func (f *Figures) grid() *grid {
	_, span := replay.Rate(f.results[0].Rule)
	oneSpan := !slices.ContainsFunc(f.Rules, func(r Rule) bool { return r.PeakSpan != span.Seconds() })
	peakHeader := "most in\na period"
	if oneSpan {
		peakHeader = "most in\n" + duration(span)
	}
	simulated := f.Rules[0].Sustained != nil
	extra := []string{"clients\naffected"}
	if simulated {
		extra = []string{"sustained\nrate", "gap\nvariation"}
	}
	g := &grid{Header: slices.Concat([]string{"rule", "admitted", "refused", "share\nrefused"}, extra, []string{peakHeader, "delay\np50", "delay\np99", "bytes\na key"})}
	for i, r := range f.Rules {
		result := &f.results[i]
		peak := number(r.Peak)
		if _, per := replay.Rate(result.Rule); !oneSpan {
			peak += " in " + duration(per)
		}
		extra = []string{number(r.ClientsAffected)}
		if simulated {
			extra = []string{fmt.Sprintf("%.0f%%", *r.Sustained*100), fmt.Sprintf("%.2f", *r.GapVariation)}
		}
		g.Rows = append(g.Rows, slices.Concat(
			[]string{r.Rule, number(r.Admitted), number(r.Refused), percent(r.Refused, f.Requests)}, extra,
			[]string{peak, duration(result.DelayP50), duration(result.DelayP99), number(r.BytesPerKey)},
		))
	}
	return g
}

// shortNames names each rule by its kind, and adds its row's number if another rule has the same kind.
func (f *Figures) shortNames() []string {
	names, uses := make([]string, len(f.results)), map[string]int{}
	for i, result := range f.results {
		names[i] = "all"
		if kind := spec.KindOf(result.Rule); kind != nil {
			names[i] = kind.Name
		}
		uses[names[i]]++
	}
	for i, name := range names {
		if uses[name] > 1 {
			names[i] = fmt.Sprintf("%s #%d", name, i+1)
		}
	}
	return names
}

// clientGrid puts the key last, so that text of any width cannot misalign a column.
func (r *Report) clientGrid() *grid {
	g := &grid{Header: []string{"requests"}, Label: 1 + len(r.Rules)}
	for _, name := range r.shortNames() {
		g.Header = append(g.Header, strings.Replace(name, "-", "\n", 1))
	}
	g.Header = append(g.Header, "client")
	for _, c := range r.MostRefused {
		row := []string{number(c.Requests)}
		for _, refused := range c.Refused {
			row = append(row, number(refused))
		}
		g.Rows = append(g.Rows, append(row, shortKey(c.Key)))
	}
	return g
}

func (r *Report) suggestions() section {
	s := section{
		Heading: "Lowest limits that leave " + strconv.FormatFloat(100*r.Suggest.Share, 'g', 10, 64) + "% of clients untouched",
		Table:   &grid{Header: []string{"rule", "clients with\nno refusal", "share"}},
	}
	for _, found := range r.Suggest.Rules {
		rule := found.Rule
		if !found.Found {
			rule += " (its highest, and not enough)"
		}
		s.Table.Rows = append(s.Table.Rows, []string{rule, number(found.Untouched), percent(found.Untouched, r.Clients)})
	}
	return s
}
