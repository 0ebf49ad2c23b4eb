// Package report presents what rules did to some traffic: as text, as JSON, and as a page with charts.
package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/cmd/internal/accesslog"
	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/cmd/internal/replay"
)

// Report is the outcome of a replay or a simulation. Its JSON form is part of the command's interface.
type Report struct {
	Figures
	FirstSkipped *Skip     `json:"first_skipped,omitempty"`
	From         time.Time `json:"from,omitzero"`
	To           time.Time `json:"to,omitzero"`
	Notes        []string  `json:"notes"`
	MostRefused  []Client  `json:"most_refused"`
	Suggest      *Suggest  `json:"suggest,omitempty"`
	Patterns     []Pattern `json:"patterns,omitempty"`
}

// Figures is what each rule did to one log or pattern.
type Figures struct {
	Requests int    `json:"requests"`
	Clients  int    `json:"clients"`
	Skipped  int    `json:"skipped"`
	Rules    []Rule `json:"rules"`

	table   *arrivals.Table
	results []replay.Result
}

// Rule is a [replay.Result] in plain units.
type Rule struct {
	Rule            string   `json:"rule"`
	Admitted        int      `json:"admitted"`
	Refused         int      `json:"refused"`
	ClientsAffected int      `json:"clients_affected"`
	Peak            int      `json:"peak"`
	PeakSpan        float64  `json:"peak_span_seconds"`
	WrongRefusals   int      `json:"wrong_refusals"`
	DelayP50        float64  `json:"delay_p50_seconds"`
	DelayP99        float64  `json:"delay_p99_seconds"`
	BytesPerKey     int      `json:"bytes_per_key"`
	Sustained       *float64 `json:"sustained,omitempty"`
	GapVariation    *float64 `json:"gap_variation,omitempty"`
	Go              string   `json:"go"`
}

// Skip is the first unreadable line.
type Skip struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
}

// Client is one client's refusals, in the order of the rules.
type Client struct {
	Key      string `json:"key"`
	Requests int    `json:"requests"`
	Refused  []int  `json:"refused"`
}

// Suggest is each algorithm's lowest limit at which Share of the clients have no request refused.
type Suggest struct {
	Share float64      `json:"share"`
	Rules []Suggestion `json:"rules"`
}

// Suggestion is a [replay.Suggestion].
type Suggestion struct {
	Rule      string `json:"rule"`
	Limit     int64  `json:"limit"`
	Found     bool   `json:"found"`
	Untouched int    `json:"clients_untouched"`
	Go        string `json:"go"`
}

// Pattern is the figures of one simulated pattern.
type Pattern struct {
	Pattern     string `json:"pattern"`
	Description string `json:"description"`
	Figures
}

func newFigures(table *arrivals.Table, results []replay.Result) Figures {
	f := Figures{Requests: table.Requests(), Clients: table.Clients(), table: table, results: results}
	for _, r := range results {
		_, per := replay.Rate(r.Rule)
		f.Rules = append(f.Rules, Rule{
			Rule: r.Rule.String(), Admitted: r.Admitted, Refused: r.Refused, ClientsAffected: r.ClientsAffected,
			Peak: r.Peak, PeakSpan: per.Seconds(), WrongRefusals: r.WrongRefusals,
			DelayP50: r.DelayP50.Seconds(), DelayP99: r.DelayP99.Seconds(),
			BytesPerKey: replay.BytesPerKey(r.Rule), Go: goSource(r.Rule),
		})
	}
	return f
}

// OfReplay reports on a log that was read by key, with its top most refused clients.
func OfReplay(log accesslog.Log, key accesslog.Key, results []replay.Result, top int) *Report {
	first, last := log.Span()
	r := &Report{
		Figures: newFigures(log.Table, results),
		From:    time.Unix(0, first).UTC(), To: time.Unix(0, last).UTC(),
		Notes:       notes(log, key, results),
		MostRefused: mostRefused(log.Table, results, top),
	}
	if r.Skipped = log.Skipped; r.Skipped > 0 {
		r.FirstSkipped = (*Skip)(&log.FirstSkip)
	}
	return r
}

// OfSimulation reports on each pattern. Its totals count each pattern as one client.
func OfSimulation(simulations []replay.Simulation, all *arrivals.Table, totals []replay.Result) *Report {
	r := &Report{Figures: newFigures(all, totals), Notes: []string{}, MostRefused: mostRefused(all, totals, len(simulations))}
	for _, s := range simulations {
		p := Pattern{s.Pattern.Name, s.Pattern.Description, newFigures(s.Table, s.Results)}
		for i := range p.Rules {
			p.Rules[i].Sustained, p.Rules[i].GapVariation = &s.Flows[i].Sustained, &s.Flows[i].GapVariation
		}
		r.Patterns = append(r.Patterns, p)
	}
	return r
}

// AddSuggestions adds the limits at which share of the clients have no request refused.
func (r *Report) AddSuggestions(share float64, suggestions []replay.Suggestion) {
	r.Suggest = &Suggest{Share: share}
	for _, s := range suggestions {
		limit, _ := replay.Rate(s.Rule)
		r.Suggest.Rules = append(r.Suggest.Rules, Suggestion{s.Rule.String(), limit, s.Found, s.Untouched, goSource(s.Rule)})
	}
}

// mostRefused ranks clients by their refusals under all the rules together, and then by key.
func mostRefused(table *arrivals.Table, results []replay.Result, top int) []Client {
	type ranked struct {
		client  int
		refused int64
	}
	var best []ranked
	var least int64 = 1
	keepTop := func() {
		slices.SortFunc(best, func(a, b ranked) int {
			if a.refused != b.refused {
				return cmp.Compare(b.refused, a.refused)
			}
			return cmp.Compare(table.Key(a.client), table.Key(b.client))
		})
		if len(best) > top {
			best, least = best[:top], best[top].refused
		}
	}
	for c := range table.Clients() {
		var refused int64
		for i := range results {
			refused += int64(results[i].RefusedOf[c])
		}
		if refused >= least {
			if best = append(best, ranked{c, refused}); len(best)/2 > top {
				keepTop()
			}
		}
	}
	keepTop()
	clients := make([]Client, len(best))
	for i, b := range best {
		clients[i] = Client{Key: table.Key(b.client), Requests: len(table.Times(b.client))}
		for _, r := range results {
			clients[i].Refused = append(clients[i].Refused, int(r.RefusedOf[b.client]))
		}
	}
	return clients
}
