package redislimit_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// meter is a client that runs the script in surroundings of its own. They count the bytes that the script
// reads and writes, and refuse a fraction for %d, as Lua 5.4 does.
type meter struct {
	redislimit.Client
	most atomic.Int64 // bytes, in one script call
}

const (
	meterPrologue = `
local moved, realCall, realFormat = 0, redis.call, string.format
local redis = { call = function(...)
  local reply = realCall(...)
  for _, text in ipairs({ type(reply) == 'string' and reply or '', ... }) do moved = moved + #text end
  return reply
end }
local string = setmetatable({ format = function(pattern, number)
  assert(number % 1 == 0, 'number has no integer representation')
  return realFormat(pattern, number)
end }, { __index = string })
local replies = (function()
`
	meterEpilogue = `
end)()
replies[#replies + 1] = tostring(moved)
return replies`
)

func (m *meter) Do(ctx context.Context, commands [][]string, reply func(int, []string, error)) {
	source, _ := script.Source()
	for i, words := range commands {
		commands[i] = slices.Concat([]string{"EVAL", meterPrologue + source + meterEpilogue}, words[2:])
	}
	m.Client.Do(ctx, commands, func(i int, texts []string, err error) {
		if err == nil {
			m.most.Store(max(m.most.Load(), int64(sluice.Must(strconv.Atoi(texts[len(texts)-1])))))
		}
		reply(i, texts, err)
	})
}

func TestTheScriptFormatsNoFraction(t *testing.T) {
	c := sluice.Must(redislimit.NewConnection(&meter{Client: redislimit.Valkey(newClient(t, redistest.Start(t)))}, strict()...))
	defer func() { require.NoError(t, c.Close()) }()
	for _, rule := range conformance.EachKind(97, 366*day+7*time.Microsecond) {
		l := sluice.Must(c.New(freshName(), rule))
		assert.Equal(t, 97, passes(t, l, "k", 100), rule)
		require.NoError(t, l.Close())
	}
}
