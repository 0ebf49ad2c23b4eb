package grpclimit

import (
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/admit"
)

// limitedStream charges each message received. Once one is turned away the stream has a gap in it,
// so it gives no more, and the call fails whatever the handler returns.
type limitedStream struct {
	grpc.ServerStream

	guard  *admit.Guard[call]
	call   call
	client string

	// failure is atomic because a handler may return while its goroutine is still receiving.
	failure atomic.Pointer[error]
}

func serveLimited(srv any, stream *limitedStream, handler grpc.StreamHandler) error {
	err := handler(srv, stream)
	if failure := stream.failure.Load(); failure != nil {
		return *failure
	}
	return err
}

// RecvMsg charges after it receives, so that the end of the stream costs nothing.
func (s *limitedStream) RecvMsg(message any) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	if err := charge(s.guard, s.call, s.client); err != nil {
		s.failure.Store(new(err))
		return err
	}
	return nil
}
