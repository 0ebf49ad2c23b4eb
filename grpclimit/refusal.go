package grpclimit

import (
	"context"
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
)

var (
	errUnavailable = status.Error(codes.Unavailable, "rate limiter unavailable")
	errNeverFits   = status.Error(codes.ResourceExhausted, "rate limit exceeded; retrying will not help")
	exhausted      = status.New(codes.ResourceExhausted, "rate limit exceeded")
)

// doNotRetry is the pushback that ends a client's retries.
const doNotRetry = -1

// pushbackOf returns the milliseconds after which a refused call should be retried. A client sleeps for that
// long even if its deadline comes first, and the number must fit in 32 bits (gRFC A6). Where it does not,
// a shorter one would only put off the same refusal.
func pushbackOf(ctx context.Context, verdict *admit.Verdict) int64 {
	wait := verdict.Decision.RetryAfter
	deadline, hasDeadline := ctx.Deadline()
	if wait > math.MaxInt32*time.Millisecond {
		return doNotRetry
	}
	pushback := admit.RoundUp(wait, time.Millisecond)
	if hasDeadline && max(time.Duration(pushback)*time.Millisecond, verdict.LateDelay) >= time.Until(deadline) {
		return doNotRetry
	}
	return pushback
}

func setPushback(ctx context.Context, milliseconds int64) {
	// SetTrailer fails only if the call is already over.
	_ = grpc.SetTrailer(ctx, metadata.MD{"grpc-retry-pushback-ms": {strconv.FormatInt(milliseconds, 10)}})
}

// errorOf returns nil if the call or message may go ahead.
func (l *Limiter) errorOf(c call, outcome admit.Outcome, verdict *admit.Verdict) error {
	switch outcome {
	case admit.Refused:
		return l.refusalError(c, &verdict.Decision)
	case admit.Failed:
		return errUnavailable
	case admit.Ended:
		return status.FromContextError(c.ctx.Err()).Err()
	case admit.Allowed, admit.Bypassed:
	}
	return nil
}

// refusalError is never nil, which would let the call through.
func (l *Limiter) refusalError(c call, decision *sluice.Decision) error {
	if l.config.refuse != nil {
		if err := l.config.refuse(c.ctx, c.method, *decision); err != nil {
			return err
		}
	}
	if decision.RetryAfter == sluice.Never {
		return errNeverFits
	}
	detailed, err := exhausted.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(decision.RetryAfter)})
	if err != nil {
		return exhausted.Err()
	}
	return detailed.Err()
}
