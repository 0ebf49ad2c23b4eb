package redislimit_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

const (
	workerURL    = "SLUICE_TEST_WORKER_URL"
	workerLeases = "SLUICE_TEST_WORKER_LEASES"

	sharedSpan = 5 * time.Second
)

// sharedRate is the rule's rate a second, and its Burst. It is high enough for leases to carry most of
// the traffic, and without them low enough for a slow machine to keep up.
func sharedRate(leases bool) int64 {
	if leases {
		return 20_000
	}
	return 1000
}

func TestMain(m *testing.M) {
	if url := os.Getenv(workerURL); url != "" {
		work(url, os.Getenv(workerLeases) == "true")
		return
	}
	m.Run()
}

// work is one of the processes. It says that it is ready, reads when to start, and takes all that it
// can for sharedSpan. Then it prints how many passed, and when its last call returned.
func work(url string, leases bool) {
	opts := strict()
	if leases {
		opts = append(opts, leasing)
	}
	l := sluice.Must(redislimit.Open(url, "test", bucket(sharedRate(leases), time.Second, 0), opts...))
	sluice.Must(l.Peek(context.Background(), "k", 1))
	fmt.Println("ready")
	var start int64
	sluice.Must(fmt.Scan(&start))

	var passed atomic.Int64
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for time.Since(time.Unix(0, start)) < sharedSpan {
				if sluice.Must(l.Take(context.Background(), "k", 1)).Allowed {
					passed.Add(1)
				} else {
					time.Sleep(5 * ms)
				}
			}
		})
	}
	callers.Wait()
	fmt.Println(passed.Load(), time.Now().UnixNano())
}

func TestFourProcessesShareOneLimit(t *testing.T) {
	t.Parallel()
	for leases, leastShare := range map[bool]float64{false: 0.98, true: 0.95} {
		t.Run(fmt.Sprint("leases=", leases), func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			var workers []*bufio.ReadWriter
			for range 4 {
				process := exec.CommandContext(t.Context(), sluice.Must(os.Executable()))
				process.Env = append(os.Environ(), workerURL+"="+server.URL(), fmt.Sprint(workerLeases, "=", leases))
				process.Stderr = os.Stderr
				worker := bufio.NewReadWriter(bufio.NewReader(sluice.Must(process.StdoutPipe())), bufio.NewWriter(sluice.Must(process.StdinPipe())))
				require.NoError(t, process.Start())
				t.Cleanup(func() { _ = process.Wait() })
				require.Equal(t, "ready\n", sluice.Must(worker.ReadString('\n')))
				workers = append(workers, worker)
			}

			start := time.Now().UnixNano()
			for _, worker := range workers {
				sluice.Must(fmt.Fprintln(worker, start))
				require.NoError(t, worker.Flush())
			}
			var total, end int64
			for _, worker := range workers {
				var passed, ended int64
				sluice.Must(fmt.Fscan(worker, &passed, &ended))
				total, end = total+passed, max(end, ended)
			}

			share := float64(total) / (float64(sharedRate(leases)) * (1 + time.Duration(end-start).Seconds()))
			t.Logf("%d passed, %.2f%% of what the rule allows, in %d script calls", total, 100*share, server.ScriptCalls())
			assert.LessOrEqual(t, share, 1.0)
			assert.GreaterOrEqual(t, share, leastShare)
			if leases {
				assert.Less(t, int64(server.ScriptCalls()), total/2, "without leases, every unit costs a call")
			}
		})
	}
}
