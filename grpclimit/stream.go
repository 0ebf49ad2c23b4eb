package grpclimit

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/admit"
)

// contextStream is a stream with another context.
type contextStream struct {
	grpc.ServerStream

	ctx context.Context
}

func (s *contextStream) Context() context.Context { return s.ctx }

// limitedStream charges for each message that it receives. A message that is not admitted leaves a gap
// in the stream, so every later RecvMsg fails too, and so does the call, whatever its handler returns.
type limitedStream struct {
	grpc.ServerStream

	limiter *Limiter
	call    call
	client  string

	// failure is atomic because a handler may return while one of its goroutines is still receiving.
	failure atomic.Pointer[messageFailure]
}

type messageFailure struct {
	err   error
	quota admit.Quota
}

// RecvMsg charges after it receives, so that the end of the stream costs nothing.
func (s *limitedStream) RecvMsg(message any) error {
	if failure := s.failure.Load(); failure != nil {
		return failure.err
	}
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	var verdict admit.Verdict
	outcome := s.limiter.messages.Admit(s.call.ctx, s.call, s.client, &verdict)
	err := s.limiter.errorOf(s.call, outcome, &verdict)
	if err != nil {
		s.failure.Store(&messageFailure{err: err, quota: verdict.Quota})
	}
	return err
}

// end returns the error of the call. It forbids a retry, which would replay the stream from its first
// message: the handler would see those twice, and they would meet the same limit.
func (f *messageFailure) end(ctx context.Context) error {
	setTrailer(ctx, doNotRetry)
	reportQuota(ctx, &f.quota)
	return f.err
}
