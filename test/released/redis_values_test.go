package released

// Each file in testdata/redis holds a value that the released code wrote no later than the start of
// recordedHour, and a list of calls. The released code answered those calls twice, on a stopped clock:
// at the first microsecond of that hour, and at the last. Between the two, every number in an answer
// changes at a constant rate.
//
// The script reads the server's clock, which a test cannot set. So the test moves the times in the value
// forward by whole hours, into the server's current hour, and expects the answers that lie between the
// recorded ones. Every window and slot in the data is one hour long, so the move keeps them aligned.

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

var recordedHour = time.Date(2026, time.January, 15, 12, 0, 0, 0, time.UTC)

type recording struct {
	Name, Key string
	Rule      sluice.RuleValue
	Registry  bool
	RedisKey  string   `yaml:"redis_key"`
	Value     []string // in hexadecimal
	Calls     []recordedCall
}

type recordedCall struct {
	Verb       string
	N          int64
	Allowed    bool
	Rule       string
	Start, End recordedAnswer
}

type recordedAnswer struct {
	Remaining  int64
	Delay      time.Duration
	RetryAfter time.Duration `yaml:"retry_after"`
	ResetAfter time.Duration `yaml:"reset_after"`
}

func TestReleasedRedisValuesAreReadWhole(t *testing.T) {
	server := redistest.Start(t)
	files := sluice.Must(filepath.Glob("testdata/redis/*.yaml"))
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			r := readRecording(t, file)
			decisions, intoHour, took := r.replay(t, server)
			for i, call := range r.Calls {
				t.Run(fmt.Sprint(call.Verb, " ", call.N), func(t *testing.T) { call.check(t, decisions[i], intoHour, took) })
			}
		})
	}
}

func readRecording(t *testing.T, file string) (r recording) {
	t.Helper()
	decoder := yaml.NewDecoder(bytes.NewReader(sluice.Must(os.ReadFile(file))))
	decoder.KnownFields(true)
	require.NoError(t, decoder.Decode(&r))
	require.NotEmpty(t, r.Calls)
	return r
}

// replay stores the value and makes the calls. It returns their answers, how far into the server's
// hour they began, and how long they took together.
func (r recording) replay(t *testing.T, server *redistest.Server) (decisions []sluice.Decision, intoHour, took time.Duration) {
	t.Helper()
	store := r.open(t, server.URL())
	verbs := map[string]func(context.Context, string, int64) (sluice.Decision, error){"take": store.Take, "peek": store.Peek}

	began := serverTime(server)
	hour := began.Truncate(time.Hour)
	value := sluice.Must(hex.DecodeString(strings.ReplaceAll(strings.Join(r.Value, ""), " ", "")))
	shiftTimes(value, hour.Sub(recordedHour))
	server.Do("FLUSHALL")
	server.Do("SET", r.RedisKey, string(value), "EX", "3600")
	for _, call := range r.Calls {
		d, err := verbs[call.Verb](t.Context(), r.Key, call.N)
		require.NoError(t, err)
		decisions = append(decisions, d)
	}
	for _, name := range server.Texts("KEYS", "*") {
		assert.Regexp(t, `^sluice:[^:]+:(#[\w-]{43}(\{\w+\})?|[\da-f.:/]+)$`, name, "only an address may stand in a name")
		assert.Positive(t, server.Int("PTTL", name))
	}
	assert.EqualValues(t, 1, server.Int("DBSIZE"), "the value has moved, or stayed, and was not copied")

	ended := serverTime(server)
	if !ended.Truncate(time.Hour).Equal(hour) {
		return r.replay(t, server) // The hour ended during the calls, and no answers are recorded for that.
	}
	return decisions, began.Sub(hour), ended.Sub(began)
}

func (r recording) open(t *testing.T, url string) sluice.Store {
	t.Helper()
	var store interface {
		sluice.Store
		io.Closer
	}
	var err error
	opts := onlyRedis(redislimit.WithoutRefusalMemory())
	if r.Registry {
		store, err = redislimit.OpenRegistry(url, r.Name, always(r.Rule.Rule()), opts...)
	} else {
		store, err = redislimit.Open(url, r.Name, r.Rule.Rule(), opts...)
	}
	require.NoError(t, err)
	closeAtEnd(t, store)
	return store
}

func serverTime(server *redistest.Server) time.Time {
	return time.UnixMicro(server.Int("EVAL", "local t = redis.call('TIME') return t[1] * 1000000 + t[2]", "0"))
}

// shiftTimes moves every time in a value of format 1: that of the last write, and each queue entry's expiry.
func shiftTimes(value []byte, by time.Duration) {
	const (
		headerSize, memberSize, stampSize, timeSize = 2, 29, 4, 8
		stateSize, queueStateSize, entrySize        = 16, 20, 16
		firstQueueKind                              = 5
	)
	shift := func(at int) {
		micros := math.Float64frombits(binary.LittleEndian.Uint64(value[at:]))
		if micros != 0 { // Spare space in a queue is zeroed.
			binary.LittleEndian.PutUint64(value[at:], math.Float64bits(micros+float64(by.Microseconds())))
		}
	}

	members := int(value[1])
	at := headerSize + members*memberSize + stampSize
	shift(at)
	at += timeSize
	for member := range members {
		if kind := value[headerSize+member*memberSize]; kind >= firstQueueKind {
			at += queueStateSize
		} else {
			at += stateSize
		}
	}
	for ; at < len(value); at += entrySize {
		shift(at)
	}
}

// check compares the answer to a call that was made between intoHour and intoHour+took.
func (c recordedCall) check(t *testing.T, got sluice.Decision, intoHour, took time.Duration) {
	t.Helper()
	assert.Equal(t, c.Allowed, got.Allowed)
	assert.Equal(t, c.Rule, got.Rule.String())

	// Remaining stays the same or rises, in whole units.
	assert.GreaterOrEqual(t, float64(got.Remaining), math.Floor(interpolate(c.Start.Remaining, c.End.Remaining, intoHour)), "Remaining")
	assert.LessOrEqual(t, float64(got.Remaining), math.Ceil(interpolate(c.Start.Remaining, c.End.Remaining, intoHour+took)), "Remaining")

	assert.InDelta(t, interpolate(c.Start.Delay, c.End.Delay, intoHour), got.Delay, float64(took), "Delay")
	assert.InDelta(t, interpolate(c.Start.RetryAfter, c.End.RetryAfter, intoHour), got.RetryAfter, float64(took), "RetryAfter")
	assert.InDelta(t, interpolate(c.Start.ResetAfter, c.End.ResetAfter, intoHour), got.ResetAfter, float64(took), "ResetAfter")

	// Where both durations count down together, their difference does not depend on the time of the
	// call. It must then be right to the microsecond, which takes a bucket's fraction of one too.
	if gap := c.Start.ResetAfter - c.Start.RetryAfter; !c.Allowed && gap == c.End.ResetAfter-c.End.RetryAfter {
		assert.Equal(t, gap, got.ResetAfter-got.RetryAfter, "ResetAfter - RetryAfter")
	}
}

func interpolate[T ~int64](start, end T, intoHour time.Duration) float64 {
	return float64(start) + float64(end-start)*float64(intoHour)/float64(time.Hour-time.Microsecond)
}
