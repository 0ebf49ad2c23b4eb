package conn

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/sluice/sluice/redislimit/internal/script"
)

// graceRounds is how many times the scheduler gets to run every other goroutine before silence is believed.
// In a busy process a reply can lie unread for longer than the timeout, and it passes through several
// goroutines on its way, as the call did on its way out. In an idle process each round takes a millisecond.
const graceRounds = 16

// maxPings bounds the pings in flight. It is more than one, since a ping may itself be waiting for a dial.
const maxPings = 4

// watch is a watchdog that runs while calls are in flight. It begins an outage once the node has been
// silent for the timeout, or once it has answered only later calls for as long as a dial may take. In a pool,
// one connection can be dead while the others are sound.
func (n *node) watch() {
	for pause, rounds := n.Timeout/4, 0; ; {
		due := time.Now().Add(pause)
		open := n.sleep(pause)
		runtime.Gosched()

		n.queue.Lock()
		if !open {
			n.fail(len(n.batches), ErrClosed)
		}
		for len(n.batches) > 0 && time.Since(n.batches[0].begun) >= queueTimeouts*n.Timeout {
			n.fail(1, ErrOverloaded)
		}
		if len(n.batches) == 0 {
			n.watched = false
			n.queue.Unlock()
			return
		}

		oldest := n.batches[0]
		if !oldest.sent.IsZero() {
			oldest.stalled += min(pause, time.Since(oldest.sent))
		}
		switch silence, key := n.silence(), oldest.calls[0].Key; {
		case oldest.stalled >= connectTimeouts*n.Timeout:
			n.giveUp(key, connectTimeouts*n.Timeout)
		case silence < n.Timeout/4:
			pause, rounds = n.Timeout/4-max(silence, 0), 0
		case silence < n.Timeout:
			pause, rounds = min(n.Timeout-silence, n.Timeout/4), 0
			go n.ping(key)
		case rounds < graceRounds:
			// If this goroutine ran late, so may the one that sent the call, and the reply needs more time.
			pause, rounds = min(max(time.Since(due), time.Millisecond), n.Timeout/graceRounds), rounds+1
		default:
			n.giveUp(key, n.Timeout)
		}
		n.queue.Unlock()
	}
}

// giveUp needs n.queue. It begins an outage, and releases every caller.
func (n *node) giveUp(key string, waited time.Duration) {
	cause := fmt.Errorf("%w: no answer in %v", ErrUnavailable, waited)
	n.trip(cause, key)
	n.fail(len(n.batches), cause)
}

// silence needs n.queue. It returns for how long the oldest batch has waited with no reply to any.
func (n *node) silence() time.Duration {
	if sent := n.batches[0].sent; !sent.IsZero() {
		return min(time.Since(sent), time.Since(n.heard))
	}
	return 0
}

// ping gives the node another chance to be heard. A client with a pool may be dialling one more connection
// for the call that waits, while those that it has are sound.
func (n *node) ping(key string) {
	defer n.pings.Add(-1)
	if n.pings.Add(1) > maxPings || n.outage.Load() != nil {
		return
	}
	ctx, cancel := context.WithCancel(n.lifetime)
	defer cancel()
	defer time.AfterFunc(lateLimit, cancel).Stop()
	n.run(ctx, []Call{{Key: key, Arg: script.PingArg}}, n.hear)
}
