package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/sluice/sluice/cmd/internal/chart"
)

const (
	absent      = "–"
	notMeasured = "Not measured in this run."
)

// A table is a header and its rows. The first columns, as many as labels says, hold words, and the rest hold figures.
type table struct {
	labels int
	header []string
	rows   [][]string
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t table) String() string {
	if len(t.rows) == 0 {
		return notMeasured
	}
	rule := strings.Repeat("|---", t.labels) + strings.Repeat("|--:", len(t.header)-t.labels) + "|"
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |" }
	lines := []string{line(t.header), rule}
	for _, row := range t.rows {
		lines = append(lines, line(row))
	}
	return strings.Join(lines, "\n")
}

func number(v float64) string {
	if math.IsNaN(v) {
		return absent
	}
	return chart.Number(v)
}

func times(ratio float64) string {
	if math.IsNaN(ratio) {
		return absent
	}
	return fmt.Sprintf("%.2f×", ratio)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func coresText(cores int) string {
	if cores == 1 {
		return "1 core"
	}
	return fmt.Sprint(cores, " cores")
}
