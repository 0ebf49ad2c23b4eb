package conn

import (
	"context"
	"io"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	timeout = 100 * time.Millisecond
	grace   = graceRounds * time.Millisecond
)

// fakeClient answers each call with its key, once serve has returned. Like a real one, it may ignore its context.
type fakeClient struct {
	connect func()
	serve   func(keys []string) error
}

func (f fakeClient) Connect(context.Context) ([]string, error) {
	if f.connect != nil {
		f.connect()
	}
	return nil, nil
}

func (f fakeClient) Do(_ context.Context, commands [][]string, reply func(int, []string, error)) {
	for i, words := range commands {
		var err error
		keys := words[3 : len(words)-1]
		if len(keys) > 0 {
			err = f.serve(keys)
		}
		reply(i, keys, err)
	}
}

// inBubble runs a test on a fake clock. The test gets the changes of the breaker too.
func inBubble(t *testing.T, client fakeClient, test func(t *testing.T, c *Conn, changes <-chan error)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		changes := make(chan error, 10)
		c := New(client, Config{Timeout: timeout, OnChange: func(cause error) { changes <- cause }, OnAnswer: func(context.Context, func(string) bool) {}})
		test(t, c, changes)
		c.Close()
		time.Sleep(time.Hour) // so that every late call ends
	})
}

func sleeping(d time.Duration) func([]string) error {
	return func([]string) error {
		time.Sleep(d)
		return nil
	}
}

func TestEachCallGetsItsOwnReply(t *testing.T) {
	client := fakeClient{serve: func(keys []string) error {
		assert.LessOrEqual(t, len(keys), maxQueuedBatch)
		time.Sleep(time.Millisecond)
		return nil
	}}
	inBubble(t, client, func(t *testing.T, c *Conn, _ <-chan error) {
		var sent []Pending
		for i := range 5000 {
			sent = append(sent, c.Send(t.Context(), Call{Key: strconv.Itoa(i)}))
		}
		for i, pending := range sent {
			text, err := pending.Result()
			require.NoError(t, err)
			require.Equal(t, strconv.Itoa(i), text)
		}
	})
}

func TestALoneCallerWaitsForNoCompany(t *testing.T) {
	inBubble(t, fakeClient{serve: sleeping(0)}, func(t *testing.T, c *Conn, _ <-chan error) {
		start := time.Now()
		_, err := c.Send(t.Context(), Call{Key: "k"}).Result()
		require.NoError(t, err)
		assert.Zero(t, time.Since(start))
	})
}

func TestOnlyTheFirstCallWaitsForASilentServer(t *testing.T) {
	inBubble(t, fakeClient{serve: sleeping(3 * time.Second)}, func(t *testing.T, c *Conn, _ <-chan error) {
		start := time.Now()
		first := c.Send(t.Context(), Call{Key: "k"})
		_, err := first.Result()
		require.ErrorIs(t, err, ErrInDoubt)
		for range 100 {
			_, err := c.Send(t.Context(), Call{Key: "k"}).Result()
			require.ErrorIs(t, err, ErrUnavailable)
			require.NotErrorIs(t, err, ErrInDoubt)
			require.Equal(t, timeout+grace, time.Since(start))
		}
		text, err := first.Outcome()
		require.NoError(t, err)
		assert.Equal(t, "k", text)
		assert.EqualValues(t, 1, c.Outages())
	})
}

func TestTheFirstConnectionIsAwaitedForFiveTimeoutsAndGoesOn(t *testing.T) {
	inBubble(t, fakeClient{connect: func() { time.Sleep(time.Second) }, serve: sleeping(0)}, func(t *testing.T, c *Conn, changes <-chan error) {
		start := time.Now()
		_, err := c.Send(t.Context(), Call{Key: "k"}).Result()
		require.ErrorIs(t, err, ErrUnavailable)
		assert.Equal(t, 5*timeout, time.Since(start))
		require.Error(t, <-changes)
		require.NoError(t, <-changes)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestACallBehindAServerThatAnswersWaitsTwentyTimeouts(t *testing.T) {
	var turn chan struct{}
	oneAtATime := func([]string) error {
		turn <- struct{}{}
		time.Sleep(timeout / 2)
		<-turn
		return nil
	}
	inBubble(t, fakeClient{serve: oneAtATime}, func(t *testing.T, c *Conn, _ <-chan error) {
		turn = make(chan struct{}, 1)
		start := time.Now()
		var last Pending
		for range 100 * maxQueuedBatch {
			last = c.Send(t.Context(), Call{Key: "k"})
		}
		_, err := last.Result()
		require.ErrorIs(t, err, ErrOverloaded)
		require.NotErrorIs(t, err, ErrInDoubt, "it was dropped from the queue")
		assert.Equal(t, 20*timeout, time.Since(start))
		assert.Zero(t, c.Outages())
	})
}

func TestAConnectionThatIsStillDiallingIsNotAnOutage(t *testing.T) {
	var once sync.Once
	serve := func([]string) error {
		wait := 35 * time.Millisecond
		once.Do(func() { wait *= 5 })
		time.Sleep(wait)
		return nil
	}
	inBubble(t, fakeClient{serve: serve}, func(t *testing.T, c *Conn, _ <-chan error) {
		_, err := c.Send(t.Context(), Call{Key: "k"}).Result()
		require.NoError(t, err)
	})
}

func TestOneSilentConnectionOfAPoolIsAnOutage(t *testing.T) {
	var once sync.Once
	serve := func([]string) error {
		wait := time.Millisecond
		once.Do(func() { wait = time.Minute })
		time.Sleep(wait)
		return nil
	}
	inBubble(t, fakeClient{serve: serve}, func(t *testing.T, c *Conn, _ <-chan error) {
		start := time.Now()
		silent := c.Send(t.Context(), Call{Key: "k"})
		for range 4 {
			time.Sleep(timeout)
			_, err := c.Send(t.Context(), Call{Key: "other"}).Result()
			require.NoError(t, err)
		}
		_, err := silent.Result()
		require.ErrorIs(t, err, ErrInDoubt)
		require.NotErrorIs(t, err, ErrOverloaded)
		assert.InDelta(t, 5*timeout, time.Since(start), float64(timeout/4))
		assert.EqualValues(t, 1, c.Outages())
	})
}

func TestProbesBackOffAndStartSlowlyAfterARecentOutage(t *testing.T) {
	var mu sync.Mutex
	var failUntil time.Time
	var times []time.Time
	serve := func([]string) error {
		mu.Lock()
		defer mu.Unlock()
		if times = append(times, time.Now()); time.Now().Before(failUntil) {
			return io.EOF
		}
		return nil
	}
	inBubble(t, fakeClient{serve: serve}, func(t *testing.T, c *Conn, changes <-chan error) {
		// outage returns the milliseconds between the failed call and the probes that follow it.
		outage := func(length time.Duration) (gaps []int64) {
			times, failUntil = nil, time.Now().Add(length)
			_, err := c.Send(t.Context(), Call{Key: "k"}).Result()
			require.ErrorIs(t, err, ErrUnavailable)
			require.ErrorIs(t, <-changes, ErrUnavailable)
			require.NoError(t, <-changes)
			for i := range len(times) - 1 {
				gaps = append(gaps, times[i+1].Sub(times[i]).Milliseconds())
			}
			return gaps
		}
		assert.Equal(t, []int64{10, 20, 40, 80, 160, 250, 250}, outage(600*time.Millisecond))
		assert.Equal(t, []int64{250}, outage(time.Millisecond))
		time.Sleep(flapInterval)
		assert.Equal(t, []int64{10}, outage(time.Millisecond))
	})
}

func TestAServerThatShardsGetsOneKeyInEachCall(t *testing.T) {
	serve := func(keys []string) error {
		if time.Sleep(time.Millisecond); keys[0] != keys[len(keys)-1] {
			return ReplyError("CROSSSLOT Keys in request don't hash to the same slot")
		}
		return nil
	}
	inBubble(t, fakeClient{serve: serve}, func(t *testing.T, c *Conn, _ <-chan error) {
		synctest.Wait()
		results := c.run(t.Context(), []Call{{Key: "a"}, {Key: "b"}}, func() {})
		assert.Equal(t, []result{{text: "a"}, {text: "b"}}, results)
	})
}

func TestEachHashTagIsInItsSlot(t *testing.T) {
	assert.Equal(t, 0x31c3, SlotOf("123456789"), "the check value of the cluster specification")
	for slot := range Slots {
		require.Equal(t, slot, SlotOf("any"+HashTag(slot)))
	}
}
