package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/internal/replay"
	"github.com/sluice/sluice/cmd/internal/report"
	"github.com/sluice/sluice/internal/spec"
)

func command(input string, args ...string) (stdout, stderr string, code int) {
	var out, errs strings.Builder
	code = run(args, streams{strings.NewReader(input), &out, &errs})
	return out.String(), errs.String(), code
}

func output(t *testing.T, input string, args ...string) string {
	t.Helper()
	stdout, stderr, code := command(input, args...)
	require.Empty(t, stderr)
	require.Zero(t, code)
	return stdout
}

func reported(t *testing.T, input string, args ...string) (r report.Report) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(output(t, input, append(args, "--json")...)), &r))
	return r
}

func admittedByRule(figures ...report.Figures) map[string]int {
	admitted := map[string]int{}
	for _, f := range figures {
		for _, rule := range f.Rules {
			admitted[rule.Rule] += rule.Admitted
		}
	}
	return admitted
}

func lines(address string, clocks ...string) string {
	var log strings.Builder
	for _, clock := range clocks {
		fmt.Fprintf(&log, "%s - - [22/Jan/2026:%s +0000] \"GET / HTTP/1.1\" 200 5\n", address, clock)
	}
	return log.String()
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "access.log")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// One client sends three requests on each side of the start of a minute, and another sends one.
var acrossAMinute = strings.Repeat(lines("192.0.2.1", "15:03:59", "15:04:00"), 3) + lines("192.0.2.2", "15:04:30")

func TestTheManualShowsTheRealOutput(t *testing.T) {
	manual, err := os.ReadFile("../../docs/replay.md")
	require.NoError(t, err)
	assert.Contains(t, strings.ReplaceAll(string(manual), "\r", ""), output(t, acrossAMinute, "replay", "--limit", "3/m"))
}

func TestJSON(t *testing.T) {
	assert.JSONEq(t, `{
		"requests": 7, "clients": 2, "skipped": 1,
		"first_skipped": {"file": "standard input", "line": 8, "reason": "it is not in Common Log Format"},
		"from": "2026-01-22T15:03:59Z", "to": "2026-01-22T15:04:30Z",
		"notes": ["Skipped 1 unreadable line. The first is line 8 of standard input: it is not in Common Log Format."],
		"rules": [{
			"rule": "leaky-bucket 3/m", "admitted": 4, "refused": 3, "clients_affected": 1, "peak": 3, "peak_span_seconds": 60,
			"wrong_refusals": 0, "delay_p50_seconds": 0, "delay_p99_seconds": 40, "bytes_per_key": 16,
			"go": "sluice.LeakyBucket{Limit: 3, Per: time.Minute}"
		}],
		"most_refused": [{"key": "192.0.2.1", "requests": 6, "refused": [3]}]
	}`, output(t, acrossAMinute+"junk\n", "replay", "--rule", "leaky-bucket 3/m", "--json"))
}

func TestLinesAndFilesCountAsIfSorted(t *testing.T) {
	r := reported(t, lines("a", "15:04:08"), "replay", "--rule", "token-bucket 1/10s burst=1", "--rule", "blocked",
		write(t, lines("a", "15:04:10", "15:03:09")), "-")
	assert.Equal(t, 3, r.Requests)
	assert.Equal(t, map[string]int{"token-bucket 1/10s burst=1": 2, "blocked": 0}, admittedByRule(r.Figures))
}

func TestEveryKindInTheTableIsReplayed(t *testing.T) {
	admitted := admittedByRule(reported(t, acrossAMinute, "replay", "--limit=3/m").Figures)
	for _, kind := range spec.Kinds() {
		assert.Equal(t, !kind.Stateless(), admitted[kind.Name+" 3/m"] > 0, kind.Name)
	}
}

func TestRulesOfOneKindAreNumbered(t *testing.T) {
	text := output(t, acrossAMinute, "replay", "--rule=sliding-log 1/m", "--rule=blocked; unlimited", "--rule=sliding-log 2/m")
	assert.Regexp(t, `requests +log #1 +all +log #3 +client`, text)
}

func TestKeyFlags(t *testing.T) {
	log := lines("192.0.2.1", "15:00:00") + lines("192.0.2.2", "15:00:00") + lines("2001:db8::1", "15:00:00") + lines("2001:db8::2", "15:00:00")
	for flag, clients := range map[string]int{"--key=address": 3, "--key=global": 1, "--ipv4-prefix=24": 2, "--ipv6-prefix=128": 4, "--key=status": 1} {
		assert.Equal(t, clients, reported(t, log, "replay", "--limit=1/m", flag).Clients, flag)
	}
	proxied := "time,ip,xff\n1769094245,10.0.0.1,\"192.0.2.9, 10.0.0.2\"\n1769094245,192.0.2.9,\n"
	r := reported(t, proxied, "replay", "--limit=1/m", "--key=forwarded", "--trusted-proxy=10.0.0.2")
	assert.Equal(t, 1, r.Clients)
	assert.Equal(t, []string{"1 request had no forwarded address, and counted against the peer's."}, r.Notes)
}

func TestMostRefusedAreRankedAndTruncated(t *testing.T) {
	var log string
	for i := range 40 {
		log += strings.Repeat(lines(fmt.Sprint("c", 10+i), "15:00:00"), 1+i%20)
	}
	var keys []string
	for _, c := range reported(t, log, "replay", "--limit=1/m", "--top=3").MostRefused {
		keys = append(keys, c.Key)
	}
	assert.Equal(t, []string{"c29", "c49", "c28"}, keys)
}

func TestSuggest(t *testing.T) {
	path := write(t, acrossAMinute)
	for _, args := range [][]string{{"--suggest", path}, {"--suggest", "99%", path}, {path, "--suggest=0.99", "--limit=1/m"}, {path, "--suggest", "99"}} {
		r := reported(t, "", append([]string{"replay"}, args...)...)
		var rules []string
		for _, s := range r.Suggest.Rules {
			rules = append(rules, s.Rule)
			assert.Contains(t, s.Rule, fmt.Sprintf(" %d/m", s.Limit))
		}
		assert.InDelta(t, 0.99, r.Suggest.Share, 1e-9)
		assert.Subset(t, rules, []string{
			"token-bucket 6/m", "leaky-bucket 6/m", "fixed-window 3/m", "sliding-window 6/m", "sliding-log 6/m", "weighted-window 6/m",
		}, args)
	}
	assert.Contains(t, output(t, acrossAMinute, "replay", "--suggest=50%"), "fixed-window 1/m")
}

func TestCoarseTimesAreNoted(t *testing.T) {
	assert.Contains(t, output(t, acrossAMinute, "replay", "--limit=10/s"), "steps of 1 s, coarser than token-bucket 10/s")
	assert.NotContains(t, output(t, acrossAMinute, "replay", "--limit=10/m"), "coarser")
}

func TestSuspiciousKeysAreNoted(t *testing.T) {
	for keys, want := range map[string]string{
		"ada Ada bob": "“Ada” and “ada” differ only", "ADA Ada": "“ADA” and “Ada” differ only", "ada ａda": "differ only",
		"zoë zoe\u0308": "differ only", "ada ada.": "differ only", "192.0.2.1 <b>192.0.2.1 2001:db8::1": "1 client among the addresses had other text",
		"ada Bob": "", "192.0.2.1 2001:db8::1": "",
	} {
		log := "time,key\n1769094245," + strings.ReplaceAll(keys, " ", "\n1769094245,")
		notes := strings.Join(reported(t, log, "replay", "--limit=1/m").Notes, "")
		assert.Contains(t, notes, want, keys)
		assert.Equal(t, want == "", notes == "", keys)
	}
}

func TestTextFromALogIsEscaped(t *testing.T) {
	log := "time,key\n\x1b[2J<i>,a\n" + strings.Repeat("1769094245,<script>\x1b[2J\u009b\u202e\n", 2)
	page := filepath.Join(t.TempDir(), "page.html")
	text := output(t, log, "replay", "--limit=1/m", "--html", page)
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, text, `<script>\x1b[2J\u009b\u202e`)
	assert.Contains(t, string(html), `&lt;script&gt;\x1b[2J\u009b\u202e`)
	assert.NotRegexp(t, `<script|<i>|src=|href=|url\(`, string(html))
	assert.Equal(t, 2+len(replay.EveryAlgorithm(1, time.Minute)), strings.Count(string(html), "<svg"))
	for _, printed := range []string{text, string(html), output(t, log, "replay", "--limit=1/m", "--json")} {
		assert.False(t, strings.ContainsAny(printed, "\x1b\u009b\u202e"))
	}
}

func TestSimulate(t *testing.T) {
	r := reported(t, "", "simulate", "--limit=100/s")
	require.Len(t, r.Patterns, 6)
	var patterns []report.Figures
	for _, p := range r.Patterns {
		patterns = append(patterns, p.Figures)
	}
	require.NotEmpty(t, r.Rules)
	assert.Equal(t, admittedByRule(r.Figures), admittedByRule(patterns...))
	assert.Equal(t, r, reported(t, "", "simulate", "--limit=100/s"))
	assert.NotEqual(t, r, reported(t, "", "simulate", "--limit=100/s", "--seed=2"))

	page := filepath.Join(t.TempDir(), "page.html")
	assert.Regexp(t, `fixed-window 100/s +600 +0 .* 200 `, output(t, "", "simulate", "--rule=fixed-window 100/s", "--pattern=boundary", "--html", page))
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(html), ">requests in 100 ms<")
}

func TestMistakesGetAMessage(t *testing.T) {
	path := write(t, acrossAMinute)
	for _, c := range []struct {
		args, want string
		code       int
	}{
		{"replay", "--limit 100/m", exitUsage},
		{"replay --limit=fast", "fast", exitUsage},
		{"replay --rule=100/s", "token-bucket", exitUsage},
		{"replay --limit=2000000/m", "choose some with --rule: invalid rule", exitUsage},
		{"replay --suggest=1", "1% or 100%", exitUsage},
		{"replay --suggest 120%", "not a share", exitUsage},
		{"replay --limit=1/s --ipv6-prefix=129", "0 to 128", exitUsage},
		{"replay --limit=1/s --trusted-proxy=10.0.0.0/8", "--key forwarded", exitUsage},
		{"replay --limit=1/s --max-events=6", "the limit is 6; raise it with --max-events", exitFailed},
		{"replay --limit=1/s missing.log", "missing.log", exitFailed},
		{"replay --limit=1/s --html LOG LOG", "would overwrite", exitFailed},
		{"simulate --rule=unlimited", "--limit", exitUsage},
		{"simulate --limit=1/s --pattern=wave", "steady", exitUsage},
		{"simulate --limit=1000000/s", "--max-events", exitFailed},
	} {
		args := strings.Fields(c.args)
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "LOG", path)
		}
		stdout, stderr, code := command(acrossAMinute, args...)
		assert.Empty(t, stdout, c.args)
		assert.Contains(t, stderr, c.want, c.args)
		assert.Equal(t, c.code, code, c.args)
	}
}

func TestHelp(t *testing.T) {
	assert.Contains(t, output(t, ""), "simulate")
	assert.Contains(t, output(t, "", "replay", "--help"), "--max-events")
}
