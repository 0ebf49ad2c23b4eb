package accesslog

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/internal/addrkey"
)

func options(key Key) Options {
	return Options{Key: key, Grouping: addrkey.Default(), MaxRequests: 1e6}
}

func read(opts Options, files ...string) (Log, error) {
	r := NewReader(opts)
	for i, file := range files {
		if err := r.Read(fmt.Sprint("file", i+1), strings.NewReader(file)); err != nil {
			return Log{}, err
		}
	}
	return r.Log()
}

// requests returns each client's times, in seconds after afternoon.
func requests(t *testing.T, opts Options, files ...string) (map[string][]int64, Log) {
	t.Helper()
	log, err := read(opts, files...)
	require.NoError(t, err)
	found := map[string][]int64{}
	for c := range log.Clients() {
		for _, at := range log.Times(c) {
			found[log.Key(c)] = append(found[log.Key(c)], at/1e9-afternoon.Unix())
		}
	}
	return found, log
}

// each writes the same three requests, out of order, given the address, the clock's second and the Unix time.
func each(format string) string {
	line := func(address string, after int64) string {
		return fmt.Sprintf(format+"\n", address, 5+after, afternoon.Unix()+after)
	}
	return line("192.0.2.1", 12) + line("2001:db8::7", 11) + line("192.0.2.1", 10)
}

const commonLine = `%[1]s - - [22/Jan/2026:15:04:%[2]d +0000] "GET /a?b=1 HTTP/1.1" 200 5`

var (
	three   = map[string][]int64{"192.0.2.1": {10, 12}, "2001:db8::/64": {11}}
	samples = map[string]string{
		"common":        each(commonLine),
		"trailing":      each(commonLine + ` "-" "agent [x]" "198.51.100.7" rt=0.1`),
		"user":          each(strings.Replace(commonLine, "- -", "- Ada L", 1)),
		"virtual host":  each("example.com:443 " + commonLine),
		"numeric host":  each("10.0.0.1:443 " + commonLine),
		"syslog":        each("Jan 22 15:04:05 web nginx[7]: " + commonLine),
		"proxy list":    each("203.0.113.9, " + commonLine),
		"nginx json":    each(`{"time_local":"22/Jan/2026:15:04:%[2]d +0000","remote_addr":"%[1]s","request_time":"0.1"}`),
		"caddy":         each(`{"level":"info","ts":%[3]d.5,"request":{"remote_ip":"%[1]s","headers":{"Date":["x"]}}}`),
		"csv":           "time,ip\n" + each("2026-01-22T15:04:%[2]dZ,%[1]s"),
		"tsv":           "Path\tClient IP\tTimestamp (UTC)\n" + each("\t%[1]s\t2026-01-22 15:04:%[2]d"),
		"semicolons":    "sep=;\nTIME;KEY\n" + each("22.01.2026 15:04:%[2]d,0;%[1]s") + ";\n",
		"title":         "Requests, by time\nExported,2026-01-31\n,,\ntime,ip,path\n" + each("2026-01-22 15:04:%[2]d, %[1]s ,/"),
		"quoted":        "\"note\",\"time\",\"ip\"\n" + each("\"a\nb, \"\"c\"\"\",\"2026-01-22 15:04:%[2]d\",\"%[1]s\""),
		"stray quote":   "time,ip,agent\n" + each(`2026-01-22 15:04:%[2]d,%[1]s,a "b" c`),
		"date and time": "date,time,ip\n" + each("2026-01-22,15:04:%[2]d,%[1]s"),
		"no header":     each("2026-01-22 15:04:%[2]d,GET,%[1]s"),
	}
)

func zipped(t testing.TB, text string) string {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.String()
}

func TestEveryFormatHoweverItIsSaved(t *testing.T) {
	for name, sample := range samples {
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
		require.NoError(t, err)
		for saved, file := range map[string]string{
			"plain": sample, "crlf": strings.ReplaceAll(sample, "\n", "\r\n"), "cr": strings.ReplaceAll(sample, "\n", "\r"),
			"bom": "\uFEFF" + sample, "utf-16": wide, "gzip": zipped(t, "\uFEFF"+sample), "upper case": strings.ToUpper(sample),
			"blank lines": "\n \n" + strings.ReplaceAll(sample, "\n", "\n\n"), "no last newline": strings.TrimSuffix(sample, "\n"),
		} {
			t.Run(name+"/"+saved, func(t *testing.T) {
				got, log := requests(t, options(Key{}), file)
				assert.Equal(t, three, got)
				assert.Zero(t, log.Skipped)
			})
		}
	}
}

func TestFilesCombine(t *testing.T) {
	want := map[string][]int64{"192.0.2.1": {10, 10, 12, 12}, "2001:db8::/64": {11, 11}}
	for _, files := range [][]string{
		{samples["csv"], "", samples["common"]},
		{samples["csv"] + "\uFEFF" + samples["csv"]},
		{samples["common"] + "\uFEFF" + samples["common"]},
		{samples["caddy"] + samples["nginx json"]},
		{zipped(t, samples["common"]) + zipped(t, samples["common"])},
	} {
		got, log := requests(t, options(Key{}), files...)
		assert.Equal(t, want, got)
		assert.Zero(t, log.Skipped)
	}
}

func TestKeys(t *testing.T) {
	const (
		combined = `10.0.0.1 - ada [22/Jan/2026:15:04:05 +0000] "GET /a?b=1 HTTP/1.1" 404 5 "ref" "say \"1.2.3.4\"" `
		caddy    = `{"ts":1769094245,"user_id":"a\u0064a","request":{"remote_ip":"10.0.0.1","headers":{%s}}}`
	)
	for _, c := range []struct{ key, file, want string }{
		{"address", "t,ip\n1769094245,198.51.100.7:50001", "198.51.100.7"},
		{"address", "t,ip\n1769094245,::ffff:192.0.2.1", "192.0.2.1"},
		{"address", "t,ip\n1769094245,[2001:db8:1:2::1]:443", "2001:db8:1:2::/64"},
		{"address", "t,who\n1769094245,ada", "ada"},
		{"address", strings.Replace(combined, "10.0.0.1", "host.example", 1), "host.example"},
		{"global", combined, "global"},
		{"global", "time\n1769094245", "global"},
		{"user", combined, "ada"},
		{"method", combined, "GET"},
		{"field:path", combined, "/a"},
		{"status", combined, "404"},
		{"referrer", combined, "ref"},
		{"User-Agent", combined, `say \"1.2.3.4\"`},
		{"user_id", fmt.Sprintf(caddy, ""), "ada"},
		{"request.headers.x-api-key", fmt.Sprintf(caddy, `"X-Api-Key":["k1"]`), "k1"},
		{"field:global", "time,ip,Global\n1769094245,192.0.2.1,x", "x"},
		{"forwarded", combined + `"192.0.2.1, 198.51.100.7, 10.0.0.2"`, "198.51.100.7"},
		{"forwarded", combined + `192.0.2.1, 198.51.100.7 0.1`, "198.51.100.7"},
		{"forwarded", combined + `rt=0.1 xff="198.51.100.7"`, "198.51.100.7"},
		{"forwarded", combined + `"-" 192.0.2.80:8080`, "10.0.0.1"},
		{"forwarded", fmt.Sprintf(caddy, `"X-Forwarded-For":["192.0.2.1","198.51.100.7, 10.0.0.2"]`), "198.51.100.7"},
		{"forwarded", "time,ip,X-Forwarded-For\n1769094245,10.0.0.1,\"192.0.2.1, 198.51.100.7\"", "198.51.100.7"},
	} {
		opts := options(Key{})
		require.NoError(t, opts.Key.UnmarshalText([]byte(c.key)))
		opts.Proxies = addrkey.Networks{netip.MustParsePrefix("10.0.0.0/8")}
		got, _ := requests(t, opts, c.file)
		assert.Equal(t, map[string][]int64{c.want: {0}}, got, "%s of %s", c.key, c.file)
	}

	got, log := requests(t, options(Key{Source: ByForwarded}), fmt.Sprintf(caddy+"\n"+caddy, "", `"X-Forwarded-For":["192.0.2.1"]`))
	assert.Equal(t, map[string][]int64{"10.0.0.1": {0}, "192.0.2.1": {0}}, got)
	assert.Equal(t, 1, log.Forwarded)
}

func TestUnreadableLinesAreCounted(t *testing.T) {
	many := strings.Repeat(samples["common"], 3000) // several blocks
	for _, c := range []struct {
		file                    string
		requests, skipped, line int
	}{
		{"junk\n" + samples["common"], 3, 1, 1},
		{many + "\njunk\n" + many + "192.0.2.1 - - [never]\n", 18000, 2, 9002},
		{`{"msg":"starting","ts":1769094245}` + "\n" + samples["caddy"] + `{"ts":1769094245,"request":{"remote_ip":"192.0.2.1"`, 3, 2, 1},
		{samples["caddy"] + `{"ts":1769094245,"user":"ada"}`, 3, 1, 4},
		{"Title\n" + samples["csv"] + "never,192.0.2.1\n2026-01-22,\n", 3, 2, 6},
		{samples["csv"] + "2026-01-22,\"open\n2026-01-22,a\n2026-01-22,b\n", 3, 3, 5},
	} {
		_, log := requests(t, options(Key{}), samples["csv"], c.file)
		assert.Equal(t, []any{3 + c.requests, c.skipped, "file2", c.line}, []any{log.Requests(), log.Skipped, log.FirstSkip.File, log.FirstSkip.Line})
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	whole := zipped(t, strings.Repeat(samples["common"], 20000))
	for file, want := range map[string]string{
		"":                                   "no readable line: the input is empty, or only a header",
		"time,ip\n":                          "no readable line: the input is empty, or only a header",
		"hello\nworld\n":                     "file1: no readable line: line 1: it is not from a Common",
		"time,ip\nnoon,a\n":                  `no readable line: line 2: "noon" is not a time`,
		"time,ip\n0.5,a\n":                   "--time-unit",
		"time,ip\n13/01/2026,a\n1/2/2026,a":  `line 3: "1/2/2026" could be day first or month first`,
		"Zeit,ip,x\n2026-01-22,192.0.2.1,1":  `name one of "Zeit", "ip", "x" with --time-field`,
		"time,user,tenant\n2026-01-22,a,b\n": `name one of "time", "user", "tenant" with --key`,
		"time,ip,ip\n2026-01-22,a,b\n":       `two columns are named "ip"`,
		"[\n{\n\"time\": 1769094245\n}\n]\n": "one object a line",
		"PK\x03\x04":                         "save it as CSV",
		whole[:len(whole)-20]:                "unexpected EOF",
	} {
		_, err := read(options(Key{}), file)
		require.ErrorContains(t, err, want)
	}
	_, err := read(options(Key{ByField, "plan"}), samples["common"])
	assert.ErrorContains(t, err, `no field is named "plan"`)
}

// endless repeats its text, and counts what was read of it.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.read%len(e.text):])
	e.read += n
	return n, nil
}

func TestReadingStopsAtALimit(t *testing.T) {
	for _, c := range []struct{ start, repeated, want string }{
		{"", "x", "line 1: it is longer than 1 MiB"},
		{samples["common"], "x", "line 4: it is longer than 1 MiB"},
		{samples["csv"], "x", "line 5: it is longer than 1 MiB"},
		{samples["csv"] + `"`, "x\n", "quote that is never closed"},
		{"", samples["common"], arrivals.ErrTooMany.Error()},
		{"time,ip\n", "1769094245,a\n", arrivals.ErrTooMany.Error()},
	} {
		opts := options(Key{})
		opts.MaxRequests = 100
		rest := &endless{text: strings.Repeat(c.repeated, 1000)}
		require.ErrorContains(t, NewReader(opts).Read("file", io.MultiReader(strings.NewReader(c.start), rest)), c.want)
		assert.Less(t, rest.read, 2*MaxLine)
	}
}

func TestTheLongestLineIsRead(t *testing.T) {
	for header, start := range map[string]string{"": fmt.Sprintf(commonLine, "a", 15), "time,ip,x\n": "1769094245,a,"} {
		longest := start + strings.Repeat("x", MaxLine-len(start))
		_, log := requests(t, options(Key{}), header+longest+"\r\n"+longest+"\n")
		assert.Equal(t, 2, log.Requests())
		_, err := read(options(Key{}), header+start+"\n"+longest+"x\n")
		assert.ErrorIs(t, err, ErrLongLine)
	}
}

func TestAFailedReadIsAnError(t *testing.T) {
	for _, sample := range []string{"", strings.Repeat(samples["common"], 6000), strings.Repeat(samples["csv"], 12000)} {
		file := io.MultiReader(strings.NewReader(sample), iotest.ErrReader(assert.AnError))
		assert.ErrorIs(t, NewReader(options(Key{})).Read("file", file), assert.AnError)
	}
}

func FuzzRead(f *testing.F) {
	keys := []Key{{}, {Source: ByForwarded}, {Source: Global}, {ByField, "agent"}, {ByField, "path"}}
	for _, sample := range samples {
		for i := range keys {
			f.Add(sample, uint(i))
		}
	}
	f.Add(zipped(f, samples["common"]), uint(0))
	f.Fuzz(func(t *testing.T, file string, key uint) {
		log, err := read(options(keys[key%uint(len(keys))]), file)
		if err != nil {
			require.NotContains(t, err.Error(), "\x1b")
			return
		}
		for c := range log.Clients() {
			require.NotEmpty(t, log.Key(c))
			require.GreaterOrEqual(t, log.Times(c)[0], int64(0))
		}
		require.Equal(t, log.Skipped > 0, log.FirstSkip.Line > 0)
		if !strings.HasPrefix(file, "\x1f\x8b") {
			require.LessOrEqual(t, log.Requests()+log.Skipped, 1+strings.Count(file, "\n")+strings.Count(file, "\r"))
		}
	})
}
