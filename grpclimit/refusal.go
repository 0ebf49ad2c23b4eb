package grpclimit

import (
	"context"
	"math"
	"strconv"
	"sync/atomic"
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

const pushbackKey = "grpc-retry-pushback-ms"

var (
	errUnavailable = status.Error(codes.Unavailable, "rate limiter unavailable")
	exhausted      = status.New(codes.ResourceExhausted, "rate limit exceeded")

	doNotRetry = metadata.MD{pushbackKey: {"-1"}}
	neverFits  = &refusal{err: status.Error(codes.ResourceExhausted, "rate limit exceeded; retrying will not help"), pushback: doNotRetry}
)

// refusal is the reply for one wait. It is never changed: gRPC copies a trailer when it is set.
type refusal struct {
	wait     time.Duration // in whole milliseconds
	err      error
	pushback metadata.MD
}

// refusals is a direct-mapped cache. Building a refusal costs several times what the rest of the interceptor
// does. Under overload most waits are less than a second, and each of those has an entry of its own.
var refusals [1024]atomic.Pointer[refusal]

func refusalFor(retryAfter time.Duration) *refusal {
	if retryAfter > sluice.Never-time.Millisecond {
		return neverFits
	}
	milliseconds := admit.RoundUp(retryAfter, time.Millisecond)
	wait, entry := time.Duration(milliseconds)*time.Millisecond, &refusals[milliseconds%int64(len(refusals))]
	if r := entry.Load(); r != nil && r.wait == wait {
		return r
	}
	r := &refusal{wait: wait, err: exhausted.Err(), pushback: doNotRetry}
	if detailed, err := exhausted.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)}); err == nil {
		r.err = detailed.Err()
	}
	// The pushback must fit in 32 bits (gRFC A6). A shorter one would only put off the same refusal.
	if milliseconds <= math.MaxInt32 {
		r.pushback = metadata.MD{pushbackKey: {strconv.FormatInt(milliseconds, 10)}}
	}
	entry.Store(r)
	return r
}

// pushbackOf returns the trailer that says when to retry a refused call. A client sleeps for that long even if
// its deadline comes first, so a call that cannot be served in time is told not to retry.
func pushbackOf(ctx context.Context, verdict *admit.Verdict) metadata.MD {
	r := refusalFor(verdict.Decision.RetryAfter)
	if deadline, ok := ctx.Deadline(); ok && max(r.wait, verdict.LateDelay) >= time.Until(deadline) {
		return doNotRetry
	}
	return r.pushback
}

func setTrailer(ctx context.Context, trailer metadata.MD) {
	_ = grpc.SetTrailer(ctx, trailer) // fails only if the call is already over
}

// errorOf returns nil if the call or message may go ahead.
func (l *Limiter) errorOf(c call, outcome admit.Outcome, verdict *admit.Verdict) error {
	switch outcome {
	case admit.Refused:
		if l.config.refuse != nil {
			if err := l.config.refuse(c.ctx, c.method, verdict.Decision); err != nil { // nil would let the call through
				return err
			}
		}
		return refusalFor(verdict.Decision.RetryAfter).err
	case admit.Failed:
		return errUnavailable
	case admit.Ended:
		return status.FromContextError(c.ctx.Err()).Err()
	case admit.Allowed, admit.Bypassed:
	}
	return nil
}
