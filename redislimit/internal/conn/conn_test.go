package conn

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const timeout = 100 * time.Millisecond

// fakeClient answers each command with its key. While it is stuck it ignores its context, as a real client
// does when its queue is full.
type fakeClient struct {
	mu      sync.Mutex
	stuck   chan struct{}
	failing bool
	batches [][]Command
	times   []time.Time
}

func (f *fakeClient) Do(_ context.Context, commands []Command) (results []Result, _ error) {
	f.mu.Lock()
	f.batches, f.times = append(f.batches, commands), append(f.times, time.Now())
	failing := f.failing
	f.mu.Unlock()
	if f.stuck != nil {
		<-f.stuck
	}
	if failing {
		return nil, ErrUnavailable
	}
	for _, command := range commands {
		results = append(results, Result{Text: command.Key})
	}
	return results, nil
}

func (*fakeClient) Slots(context.Context, time.Duration) ([]string, func(string) int64) {
	return nil, nil
}

func (*fakeClient) Close() {}

func (f *fakeClient) setFailing(failing bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failing = failing
}

func TestEachCommandGetsItsOwnReply(t *testing.T) {
	client := new(fakeClient)
	c := New(client, time.Hour, nil)
	defer c.Close()
	var sent []Pending
	for i := range 10 * maxBatch {
		sent = append(sent, c.Send(Command{Key: strconv.Itoa(i)}))
	}
	for i, pending := range sent {
		text, err := pending.Result()
		require.NoError(t, err)
		assert.Equal(t, strconv.Itoa(i), text)
	}
	assert.Len(t, slices.Concat(client.batches...), len(sent))
	for _, batch := range client.batches {
		assert.LessOrEqual(t, len(batch), maxBatch)
	}
}

func TestOnlyTheFirstCallWaitsForAStuckClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &fakeClient{stuck: make(chan struct{})}
		defer close(client.stuck)
		c := New(client, timeout, func(error) {})
		defer c.Close()
		start := time.Now()
		for range 100 {
			_, err := c.Send(Command{Key: "k"}).Result()
			require.ErrorIs(t, err, ErrUnavailable)
			require.Equal(t, timeout, time.Since(start))
		}
		assert.EqualValues(t, 1, c.Outages())
	})
}

func TestProbesBackOffAndStartSlowlyAfterARecentOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, changes := new(fakeClient), make(chan error, 2)
		c := New(client, timeout, func(cause error) { changes <- cause })
		defer c.Close()

		// outage returns the milliseconds between the failed command and the probes that follow it.
		outage := func(length time.Duration) (gaps []int64) {
			client.times = nil
			client.setFailing(true)
			_, err := c.Send(Command{Key: "k"}).Result()
			require.ErrorIs(t, err, ErrUnavailable)
			require.ErrorIs(t, <-changes, ErrUnavailable)
			down := c.WhileDown("k")
			time.Sleep(length)
			require.NoError(t, down.Err())
			client.setFailing(false)
			require.NoError(t, <-changes)
			require.Error(t, down.Err())
			synctest.Wait()
			for i := range len(client.times) - 1 {
				gaps = append(gaps, client.times[i+1].Sub(client.times[i]).Milliseconds())
			}
			return gaps
		}
		assert.Equal(t, []int64{10, 20, 40, 80, 160, 250, 250}, outage(600*time.Millisecond))
		assert.Equal(t, []int64{250}, outage(time.Millisecond))
		time.Sleep(flapInterval)
		assert.Equal(t, []int64{10}, outage(time.Millisecond))
	})
}
