package httplimit

import (
	"bytes"
	"io"
	"net/http"
	"time"

	"github.com/sluice/sluice"
)

// serverTimeout returns the time after which r's server could no longer read r's body or answer it.
func serverTimeout(r *http.Request) time.Duration {
	timeout := sluice.Never
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok {
		if server.WriteTimeout > 0 {
			timeout = server.WriteTimeout
		}
		if server.ReadTimeout > 0 && r.ContentLength != 0 {
			timeout = min(timeout, server.ReadTimeout)
		}
	}
	return timeout
}

// maxReadAhead is also the most that net/http reads of a body that a handler has ignored.
const maxReadAhead = 256 << 10

// readAhead reads the body of a delayed request in the background. On HTTP/1, net/http notices that a client
// has hung up only once the body has been read, and until then the request would keep its place in the queue.
// A body of unknown length is left alone, since it may be a stream that waits for the handler's answers.
func readAhead(r *http.Request) {
	if r.ProtoMajor != 1 || r.Body == nil || r.ContentLength <= 0 || r.ContentLength > maxReadAhead {
		return
	}
	body := &bufferedBody{ReadCloser: r.Body, filled: make(chan struct{})}
	go func() {
		defer close(body.filled)
		// Outer middleware may have made the body longer than ContentLength, by decompressing it.
		_, body.err = body.buffer.ReadFrom(io.LimitReader(body.ReadCloser, maxReadAhead+1))
	}()
	r.Body = body
}

// bufferedBody gives what was read ahead, and then the error that ended that read, or the rest of the body.
type bufferedBody struct {
	io.ReadCloser

	filled chan struct{} // closed once buffer and err are set
	buffer bytes.Buffer
	err    error
}

func (b *bufferedBody) Read(p []byte) (int, error) {
	<-b.filled
	switch {
	case b.buffer.Len() > 0:
		return b.buffer.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

// Close waits for the background read, because a body need not be safe for concurrent use.
func (b *bufferedBody) Close() error {
	<-b.filled
	return b.ReadCloser.Close()
}
