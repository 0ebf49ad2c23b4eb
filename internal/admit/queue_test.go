package admit

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

func TestQueuesAreForgottenOnceTheyHaveDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := admittest.Store(t, "leaky-bucket 1/s capacity=10")
		guard := sluice.Must(New(NewConfig[struct{}](store, nil)))
		ctx, hangUp := context.WithCancel(t.Context())
		var requests sync.WaitGroup
		for i := range 500 {
			requests.Go(func() { guard.Admit(ctx, struct{}{}, strconv.Itoa(i%100), new(Verdict)) })
		}
		synctest.Wait()
		for i := range 50 { // another machine queues behind, so that these keys keep spare places
			sluice.Must(store.Take(ctx, strconv.Itoa(i), 1))
		}
		hangUp()
		requests.Wait()
		count := func() int {
			guard.queues.mu.Lock()
			defer guard.queues.mu.Unlock()
			return len(guard.queues.byID)
		}
		require.Equal(t, 100, count())

		time.Sleep(2 * keepEmptyQueue)
		assert.Equal(t, 50, count())
		time.Sleep(4 * time.Second)
		assert.Zero(t, count())
		assert.False(t, guard.queues.inUse.Load())
	})
}
