package conn

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyADeadConnectionIsClosed(t *testing.T) {
	const never = time.Hour
	for name, test := range map[string]struct {
		oldReply, newReply time.Duration
		closed             bool
		checks             int64
	}{
		"a sound connection":         {oldReply: lateProbeWait / 2},
		"a dead connection":          {oldReply: never, closed: true, checks: 1},
		"a server that stays silent": {oldReply: never, newReply: never, checks: 5},
		"a server that resumes":      {oldReply: lateProbeWait + resumeGrace/2, checks: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var dials atomic.Int64
				dial := func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
					delay := test.newReply
					if dials.Add(1) == 1 {
						delay = test.oldReply
					}
					client, server := net.Pipe()
					go func() {
						_, _ = server.Read(make([]byte, len(ping)))
						time.Sleep(delay)
						_, _ = io.WriteString(server, "+PONG\r\n") // The client may have gone.
					}()
					return client, nil
				}
				s := &sockets{dial: dial, open: map[*socket]struct{}{}}
				old, err := s.dialAndTrack(t.Context(), "", nil, nil)
				require.NoError(t, err)
				_, err = io.WriteString(old, ping)
				require.NoError(t, err)
				read := make(chan error)
				go func() {
					_, err := old.Read(make([]byte, 16))
					read <- err
				}()

				for range 100 {
					time.Sleep(maxProbeGap)
					s.closeDead(t.Context())
				}
				time.Sleep(never)
				assert.Equal(t, test.closed, <-read != nil)
				assert.Equal(t, test.checks, dials.Load()-1)
				require.NoError(t, old.Close())
				assert.Empty(t, s.open)
			})
		})
	}
}
