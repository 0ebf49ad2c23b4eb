package report

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/internal/chart"
)

func number(n int) string { return message.NewPrinter(language.English).Sprint(n) }

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// percent shows 0% and 100% only when they are exact.
func percent(part, whole int) string {
	share := 100 * float64(part) / float64(max(whole, 1))
	switch {
	case part > 0 && share < 0.05:
		return "<0.1%"
	case part < whole && share >= 99.95:
		return ">99.9%"
	}
	return fmt.Sprintf("%.1f%%", share)
}

type unit struct {
	size         time.Duration
	symbol, inGo string
}

var units = []unit{
	{time.Hour, "h", "time.Hour"}, {time.Minute, "min", "time.Minute"}, {time.Second, "s", "time.Second"},
	{time.Millisecond, "ms", "time.Millisecond"}, {time.Microsecond, "µs", "time.Microsecond"}, {time.Nanosecond, "ns", "time.Nanosecond"},
}

// unitOf returns the largest unit that is at most d.
func unitOf(d time.Duration) unit {
	for _, u := range units {
		if d >= u.size {
			return u
		}
	}
	return units[len(units)-1]
}

func duration(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	u := unitOf(d)
	return chart.Number(float64(d)/float64(u.size)) + " " + u.symbol
}

// Printable escapes every character that could control a terminal or reorder the text around it.
func Printable(text string) string {
	quoted := strconv.Quote(text)
	return strings.NewReplacer(`\\`, `\`, `\"`, `"`).Replace(quoted[1 : len(quoted)-1])
}

func shortKey(key string) string {
	const most = 80
	if runes := []rune(key); len(runes) > most {
		key = string(runes[:most]) + "…"
	}
	return Printable(key)
}

// goSource returns the expression that makes a rule, as gofmt would write it.
func goSource(rule sluice.Rule) string { return goLiteral(reflect.ValueOf(rule)) }

func goLiteral(value reflect.Value) string {
	var parts []string
	if value.Kind() == reflect.Slice { // an All
		for _, member := range value.Seq2() {
			parts = append(parts, goLiteral(member.Elem()))
		}
	} else {
		for field, v := range value.Fields() {
			if d, ok := v.Interface().(time.Duration); ok {
				parts = append(parts, field.Name+": "+goDuration(d))
			} else if !v.IsZero() {
				parts = append(parts, fmt.Sprintf("%s: %#v", field.Name, v))
			}
		}
	}
	return fmt.Sprintf("%v{%s}", value.Type(), strings.Join(parts, ", "))
}

func goDuration(d time.Duration) string {
	i := 0
	for d%units[i].size != 0 {
		i++
	}
	if d == units[i].size {
		return units[i].inGo
	}
	return fmt.Sprintf("%d * %s", d/units[i].size, units[i].inGo)
}
