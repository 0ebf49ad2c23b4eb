package accesslog

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var afternoon = time.Date(2026, time.January, 22, 15, 4, 5, 0, time.UTC)

var formats = map[string]time.Duration{ // and how far each is from afternoon
	"22/Jan/2026:15:04:05 +0000": 0, "22/jan/2026:18:34:05 +0330": 0, "22/JAN/2026:10:04:05.25 -0500": 250e6,
	"22/Jan/2026 15:04:05": 0, "2026-01-22T15:04:05Z": 0, "2026-01-22t15:04:05z": 0, "2026-01-23T00:04:05+09:00": 0,
	"2026-01-22 15:04:05,123": 123e6, "2026-01-22 16:04:05+01": 0, "2026-01-22T15:04:05.123456789123Z": 123456789,
	"2026-01-22 15:04:05 UTC": 0, "2026-01-22 10:04:05 -0500 EST": 0, "2026/1/22 15:04": -5e9, "2026-01-22": -54245e9,
	"22/01/2026 15:04:05": 0, "1/22/2026 3:04:05 PM": 0, "1/22/26 3:04:05\u202fp.m.": 0, "1/22/2026 12:04:05 am": -15 * time.Hour,
	"22.01.2026 15:04:05": 0, "22-Jan-26 15:04:05": 0, "Thu, 22 Jan 2026 15:04:05 GMT": 0, "January 22, 2026 15:04:05": 0,
	"Thu Jan 22 15:04:05 2026": 0, "Thu Jan 22 15:04:05 UTC 2026": 0, "Thu Jan 22 2026 16:04:05 GMT+0100": 0,
	"20260122T150405Z": 0, "20260122150405": 0,
	"1769094245": 0, "1769094245.5": 500e6, "1769094245,5": 500e6, "1769094245123": 123e6, "1769094245123.5": 123500e3,
	"1769094245123456": 123456e3, "1769094245123456789": 123456789, "1.7690942455e9": 500e6,
}

func TestFormatsOfTime(t *testing.T) {
	var p timeParser
	for text, offset := range formats {
		for range 2 { // the second time from the cache
			at, err := p.parse([]byte(text))
			require.NoError(t, err, text)
			assert.Equal(t, afternoon.Add(offset), time.Unix(0, at).UTC(), text)
		}
	}
}

func TestBadTimesNameTheCause(t *testing.T) {
	for text, want := range map[string]error{
		"": errNotTime, "noon": errNotTime, "2026-02-30 10:00:00": errNotTime, "2026-01-22 24:00:00": errNotTime,
		"2026-01-22 10:61:00": errNotTime, "2026-01-22 13:00 PM": errNotTime, "15:04:05": errNotTime, "192.0.2.1": errNotTime,
		"2026-01-22 10:00:00 +9999": errNotTime, "22/Jan/2026:25:04:05 +0000": errNotTime,
		"01/02/2026 10:00": errAmbiguousDay, "2026-01-22 10:00:00 CST": errZoneName, "0001-01-01T00:00:00Z": errTimeRange,
		"46044.62783": errTimeUnit, "12": errTimeUnit, "1.76909E+09": errRoundedTime,
	} {
		_, err := new(timeParser).parse([]byte(text))
		assert.ErrorIs(t, err, want, text)
	}
}

func TestOptionsResolveAmbiguousTimes(t *testing.T) {
	for _, c := range []struct {
		parser timeParser
		text   string
		want   time.Time
	}{
		{timeParser{order: DayFirst}, "01/02/2026", time.Date(2026, 2, 1, 0, 0, 0, 0, time.UTC)},
		{timeParser{order: MonthFirst}, "01/02/2026", time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)},
		{timeParser{unit: SpreadsheetDays}, "46044.6278356481", afternoon},
		{timeParser{unit: time.Millisecond}, "1500", time.Unix(1, 5e8)},
	} {
		at, err := c.parser.parse([]byte(c.text))
		require.NoError(t, err)
		assert.Equal(t, c.want.UnixNano(), at, c.text)
	}
}

func TestTimesAgreeWithTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var p timeParser
	for _, layout := range []string{"02/Jan/2006:15:04:05.000000000 -0700", time.RFC3339Nano, "Jan 2, 2006 3:04:05.999999999 PM -07:00"} {
		want := afternoon
		for range 3000 {
			want = want.Add(time.Duration(random.Int64N(2e13) - 9e12))
			text := want.In(time.FixedZone("", 19800*(random.IntN(3)-1))).Format(layout)
			at, err := p.parse([]byte(text))
			require.NoError(t, err, text)
			require.Equal(t, want.UnixNano(), at, text)
		}
	}
}

// What a parser caches from one time must never change how it reads the next.
func FuzzTime(f *testing.F) {
	for text := range formats {
		f.Add(text, text)
	}
	f.Fuzz(func(t *testing.T, earlier, text string) {
		want, wantErr := new(timeParser).parse([]byte(text))
		var used timeParser
		_, _ = used.parse([]byte(earlier))
		got, err := used.parse([]byte(text))
		require.Equal(t, wantErr == nil, err == nil)
		require.Equal(t, want, got)
		require.True(t, got >= 0 && got/1e9 < latestSecond)
	})
}
