package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"
)

// WriteText writes the report for a terminal.
func (r *Report) WriteText(w io.Writer) error {
	d := r.document()
	var out bytes.Buffer
	fmt.Fprintln(&out, d.Summary)
	for _, note := range d.Notes {
		fmt.Fprintln(&out, "Note:", note)
	}
	for _, s := range d.Sections {
		fmt.Fprintf(&out, "\n%s\n", s.Heading)
		if s.Lead != "" {
			fmt.Fprintln(&out, s.Lead)
		}
		if s.Table != nil {
			if err := s.Table.write(&out); err != nil {
				return err
			}
		}
		for _, line := range s.Code {
			fmt.Fprintln(&out, " ", line)
		}
	}
	_, err := out.WriteTo(w)
	return err
}

func (g *grid) write(out *bytes.Buffer) error {
	upper, lower := make([]string, len(g.Header)), slices.Clone(g.Header)
	for i, name := range g.Header {
		if first, second, twoLines := strings.Cut(name, "\n"); twoLines {
			upper[i], lower[i] = first, second
		}
	}
	rows := append([][]string{upper, lower}, g.Rows...)
	if strings.Join(upper, "") == "" {
		rows = rows[1:]
	}
	labelWidth := 0
	for _, row := range rows {
		labelWidth = max(labelWidth, utf8.RuneCountInString(row[g.Label]))
	}
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, row := range rows {
		row = slices.Clone(row)
		row[g.Label] = fmt.Sprintf("%-*s", labelWidth, row[g.Label]) // tabwriter aligns all columns one way
		if _, err := io.WriteString(columns, strings.Join(row, "\t")+"\t\n"); err != nil {
			return err
		}
	}
	if err := columns.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
	return nil
}

// WriteJSON writes the report as one JSON object.
func (r *Report) WriteJSON(w io.Writer) error {
	encoded, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	// JSON allows raw C1 controls and direction marks, on which a terminal would act.
	var out bytes.Buffer
	for _, c := range string(encoded) + "\n" {
		if c == '\n' || strconv.IsPrint(c) {
			out.WriteRune(c)
			continue
		}
		for _, half := range utf16.AppendRune(nil, c) {
			fmt.Fprintf(&out, `\u%04x`, half)
		}
	}
	_, err = out.WriteTo(w)
	return err
}
