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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

const (
	workerURL    = "SLUICE_TEST_WORKER_URL"
	workerLeases = "SLUICE_TEST_WORKER_LEASES"

	sharedBurst = 20_000
)

func TestMain(m *testing.M) {
	if url := os.Getenv(workerURL); url != "" {
		work(url, os.Getenv(workerLeases) == "true")
		return
	}
	m.Run()
}

// work is one of the processes. It says that it is ready, waits for a line, and takes until it is refused.
// Then it prints how many passed.
func work(url string, leases bool) {
	opts := strict()
	if leases {
		opts = append(opts, leasing)
	}
	l := sluice.Must(redislimit.Open(url, "test", bucket(1, day, sharedBurst), opts...))
	sluice.Must(l.Peek(context.Background(), "k", 1))
	fmt.Println("ready")
	sluice.Must(fmt.Scanln())

	var passed atomic.Int64
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for sluice.Must(l.Allow(context.Background(), "k")) {
				passed.Add(1)
			}
		})
	}
	callers.Wait()
	_ = l.Close() // It gives back the leases, and never fails.
	fmt.Println(passed.Load())
}

func TestFourProcessesShareOneLimit(t *testing.T) {
	t.Parallel()
	for _, leases := range []bool{false, true} {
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

			for _, worker := range workers {
				sluice.Must(fmt.Fprintln(worker))
				require.NoError(t, worker.Flush())
			}
			var total int64
			for _, worker := range workers {
				var passed int64
				sluice.Must(fmt.Fscan(worker, &passed))
				total += passed
			}

			left := peek(t, machine(t, server, bucket(1, day, sharedBurst)), "k", 1).Remaining
			assert.Equal(t, sharedBurst-left, total)
			if leases {
				assert.Less(t, int64(server.ScriptCalls()), total/2, "without leases, every unit costs a call")
			} else {
				assert.Zero(t, left, "only a lease can come back unspent")
			}
		})
	}
}
