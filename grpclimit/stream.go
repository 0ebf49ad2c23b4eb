package grpclimit

import (
	"sync/atomic"

	"google.golang.org/grpc"
)

// limitedStream charges for each message that it receives. A message that is not admitted leaves a gap
// in the stream, so every later RecvMsg fails too, and so does the call, whatever its handler returns.
type limitedStream struct {
	grpc.ServerStream

	limiter *Limiter
	call    call
	client  string

	// failure is atomic because a handler may return while one of its goroutines is still receiving.
	failure atomic.Pointer[reply]
}

// RecvMsg charges after it receives, so that the end of the stream costs nothing.
func (s *limitedStream) RecvMsg(message any) error {
	if failure := s.failure.Load(); failure != nil {
		return failure.err
	}
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	r := s.limiter.charge(s.limiter.messages, s.call, s.client)
	if r.err != nil {
		s.failure.Store(new(r))
	}
	return r.err
}
