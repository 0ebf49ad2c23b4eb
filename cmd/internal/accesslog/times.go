package accesslog

import (
	"bytes"
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// DateOrder says how to read dates such as 01/02/2026.
type DateOrder string

// The date orders. With none, a date that reads both ways stops the reading.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

// SpreadsheetDays is the Options.TimeUnit of spreadsheets, which count days from 30 December 1899.
const SpreadsheetDays = 24 * time.Hour

// Each message follows the quoted text that caused it.
var (
	errNotTime      = errors.New("is not a time")
	errTimeRange    = errors.New("is not between 1970 and 2200")
	errTimeUnit     = errors.New("is not a Unix time of these years: say what it counts with --time-unit")
	errRoundedTime  = errors.New("has lost its last digits, as in a spreadsheet: export it again in full, or accept it with --time-unit")
	errZoneName     = errors.New("has a zone name, which can mean several offsets: write the offset, such as -0500")
	errAmbiguousDay = errors.New("could be day first or month first: say which with --date-order dmy or --date-order mdy")
)

const (
	latestSecond = 7_258_118_400 // the start of 2200, which leaves a limiter's 25 years in an int64
	maxTimeText  = 64
	maxDaysKept  = 4096
)

// A timeParser reads the usual formats of a time. A log has millions of times and few dates, so
// only the time of day is parsed for each line. The text around it is parsed once and cached.
type timeParser struct {
	order DateOrder
	unit  time.Duration

	day           day
	before, after []byte // the text around the time of day when day was parsed
	days          map[string]day
}

type day struct {
	midnight int64 // Unix seconds
	meridiem byte  // 'A', 'P' or 0
	err      error
}

// parse returns Unix nanoseconds. A time with no zone is in UTC.
func (p *timeParser) parse(text []byte) (int64, error) {
	if len(text) > maxTimeText {
		return 0, errNotTime
	}
	if n := len(p.before); n > 0 && len(text) > n && bytes.Equal(text[:n], p.before) {
		if c, after, ok := readClock(text[n:]); ok && bytes.Equal(after, p.after) {
			return p.day.at(c)
		}
	}
	if at, isNumber, err := p.number(text); isNumber {
		return at, err
	}
	before, c, after := splitAtClock(text)
	p.findDay(before, after)
	return p.day.at(c)
}

func (p *timeParser) findDay(before, after []byte) {
	p.before, p.after = append(p.before[:0], before...), append(p.after[:0], after...)
	var room [maxTimeText + 1]byte
	key := append(append(append(room[:0], before...), 0), after...)
	var known bool
	if p.day, known = p.days[string(key)]; known {
		return
	}
	if p.days == nil || len(p.days) >= maxDaysKept {
		p.days = map[string]day{}
	}
	p.day = readDay(string(before), string(after), p.order)
	p.days[string(key)] = p.day
}

type clock struct{ hour, minute, second, nanos int64 }

func (d day) at(c clock) (int64, error) {
	if d.err != nil {
		return 0, d.err
	}
	if d.meridiem != 0 {
		if c.hour > 12 {
			return 0, errNotTime
		}
		if c.hour %= 12; d.meridiem == 'P' {
			c.hour += 12
		}
	}
	return unixNanos(d.midnight+c.hour*3600+c.minute*60+c.second, c.nanos)
}

func unixNanos(seconds, nanos int64) (int64, error) {
	if seconds < 0 || seconds >= latestSecond {
		return 0, errTimeRange
	}
	return seconds*1e9 + nanos, nil
}

func isDigit(c byte) bool { return c-'0' <= 9 }

// digits reads a number of up to most digits, and returns it with its length.
func digits(text []byte, most int) (value int64, length int) {
	for ; length < min(most, len(text)) && isDigit(text[length]); length++ {
		value = value*10 + int64(text[length]-'0')
	}
	return value, length
}

// fraction reads a decimal point or comma and its digits, if they are there, as billionths.
func fraction(text []byte) (billionths int64, rest []byte) {
	if len(text) < 2 || text[0] != '.' && text[0] != ',' || !isDigit(text[1]) {
		return 0, text
	}
	billionths, n := digits(text[1:], 9)
	for range 9 - n {
		billionths *= 10
	}
	for rest = text[1+n:]; len(rest) > 0 && isDigit(rest[0]); {
		rest = rest[1:]
	}
	return billionths, rest
}

// readClock reads H:MM, with any seconds and fraction.
func readClock(text []byte) (c clock, rest []byte, ok bool) {
	pair := func(text []byte) (int64, bool) {
		if len(text) < 3 || text[0] != ':' || !isDigit(text[1]) || !isDigit(text[2]) {
			return 0, false
		}
		return int64(text[1]-'0')*10 + int64(text[2]-'0'), true
	}
	var n int
	c.hour, n = digits(text, 2)
	if c.minute, ok = pair(text[n:]); !ok || n == 0 {
		return c, nil, false
	}
	rest = text[n+3:]
	if c.second, ok = pair(rest); ok {
		c.nanos, rest = fraction(rest[3:])
	}
	return c, rest, c.hour < 24 && c.minute < 60 && c.second <= 60
}

// splitAtClock finds the time of day. With none, the whole text is a date and the time is midnight.
func splitAtClock(text []byte) (before []byte, c clock, after []byte) {
	for i := 1; i < len(text); i++ {
		if !isDigit(text[i]) || isDigit(text[i-1]) || i > 3 && text[i-1] == ':' && !isDigit(text[i-4]) {
			continue // not a number's start, or after a colon that does not end a year
		}
		if c, after, ok := readClock(text[i:]); ok {
			return text[:i], c, after
		}
	}
	return text, clock{}, nil
}

var (
	afterClock  = regexp.MustCompile(`^(?:([AP])\.?M\.?\b\.?)? ?(\d{4})? ?(?:Z|UTC|GMT)? ?(?:([+-])([01]?\d):?([0-5]\d)?(?: \(?[A-Z +\-\d]+\)?)?|([A-Z]{2,5}))? ?(\d{4})?$`)
	weekday     = regexp.MustCompile(`^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? `)
	numericDate = regexp.MustCompile(`^(\d\d?)([/.-])(\d\d?)[/.-](?:\d\d|\d{4})$`)
	separators  = strings.NewReplacer("/", " ", "-", " ", ".", " ", ",", " ")
)

func singleSpaced(text string) string { return strings.Join(strings.Fields(text), " ") }

func readDay(before, after string, order DateOrder) day {
	parts := afterClock.FindStringSubmatch(singleSpaced(strings.ToUpper(after)))
	if parts == nil {
		return day{err: errNotTime}
	}
	meridiem, year, sign, hours, minutes, zoneName := parts[1], parts[2]+parts[7], parts[3], parts[4], parts[5], parts[6]
	date := strings.TrimRight(weekday.ReplaceAllString(singleSpaced(strings.ToUpper(before)), ""), "T:_, ")
	midnight, err := readDate(strings.TrimSpace(date+" "+year), order)
	if err == nil && zoneName != "" {
		err = errZoneName
	}
	h, _ := digits([]byte(hours), 2)
	m, _ := digits([]byte(minutes), 2)
	offset := h*3600 + m*60
	if sign == "-" {
		offset = -offset
	}
	d := day{midnight: midnight.Unix() - offset, err: err}
	if meridiem != "" {
		d.meridiem = meridiem[0]
	}
	return d
}

func readDate(text string, order DateOrder) (time.Time, error) {
	layouts := []string{"2 Jan 2006", "2006 1 2", "Jan 2 2006", "2 January 2006", "January 2 2006", "2 Jan 06", "2006 Jan 2", "20060102"}
	if parts := numericDate.FindStringSubmatch(text); parts != nil {
		first, _ := digits([]byte(parts[1]), 2)
		second, _ := digits([]byte(parts[3]), 2)
		switch {
		case order == MonthFirst, order == "" && second > 12:
			layouts = []string{"1 2 2006", "1 2 06"}
		case order == DayFirst, first > 12, first == second, parts[2] == ".": // dates with dots have the day first
			layouts = []string{"2 1 2006", "2 1 06"}
		default:
			return time.Time{}, errAmbiguousDay
		}
	}
	text = singleSpaced(separators.Replace(text))
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errNotTime
}

var compactTime = regexp.MustCompile(`^((?:19|2[01])\d{6})[T_ -]?(\d\d)(\d\d)(\d\d)(\D.*)?$`)

// number reads a count of time units. If no unit is set, it uses the one that gives a date between 1990
// and 2200. At most one does.
func (p *timeParser) number(text []byte) (at int64, isNumber bool, err error) {
	whole, n := digits(text, 19)
	if p.unit == 0 && (n == 8 || n == 14) && compactTime.Match(text) {
		at, err = p.parse(compactTime.ReplaceAll(text, []byte("$1 $2:$3:$4$5")))
		return at, true, err
	}
	billionths, rest := fraction(text[n:])
	switch {
	case n == 0 || whole < 0:
		return 0, false, nil
	case len(rest) > 0 && rest[0]|0x20 == 'e':
		return p.exponent(text, len(text)-len(rest))
	case len(rest) > 0:
		return 0, false, nil
	case p.unit == SpreadsheetDays:
		// A spreadsheet's times are good to about a millisecond, and are meant to be round.
		const unixEpoch = 25569
		millis := (billionths*86400 + 5e5) / 1e6
		at, err = unixNanos((min(whole, 1e6)-unixEpoch)*86400, millis*1e6)
		return at, true, err
	}
	for unit, perSecond := time.Second, int64(1); unit > 0; unit, perSecond = unit/1000, perSecond*1000 {
		if seconds := whole / perSecond; unit == p.unit || p.unit == 0 && seconds >= 631_152_000 && seconds < latestSecond {
			at, err = unixNanos(seconds, whole%perSecond*int64(unit)+billionths/perSecond)
			return at, true, err
		}
	}
	return 0, true, errTimeUnit
}

// exponent reads a number such as 1.7672256005e9, whose mantissa is mantissa bytes long.
func (p *timeParser) exponent(text []byte, mantissa int) (at int64, isNumber bool, err error) {
	v, err := strconv.ParseFloat(strings.Replace(string(text), ",", ".", 1), 64)
	if err != nil || math.IsInf(v, 0) {
		return 0, false, nil
	}
	if p.unit == 0 && mantissa <= len("1.76723") && text[mantissa] == 'E' {
		return 0, true, errRoundedTime
	}
	return p.number(strconv.AppendFloat(nil, v, 'f', -1, 64))
}
