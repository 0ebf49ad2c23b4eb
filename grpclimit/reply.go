package grpclimit

import (
	"context"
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

// Headers is a set of the header families that report a client's quota. They have httplimit's names, in
// lower case, and its values. They are sent as trailers, because a client does not retry a call once it
// has received headers, and even an allowed call may fail in its handler.
type Headers uint8

const (
	// StandardHeaders are ratelimit and ratelimit-policy.
	StandardHeaders = Headers(admit.StandardHeaders)

	// LegacyHeaders are x-ratelimit-limit, x-ratelimit-remaining and x-ratelimit-reset.
	LegacyHeaders = Headers(admit.LegacyHeaders)

	// AllHeaders is both families.
	AllHeaders = StandardHeaders | LegacyHeaders

	// NoHeaders is neither.
	NoHeaders Headers = 0
)

var (
	errUnavailable = status.Error(codes.Unavailable, "rate limiter unavailable")
	errNeverFits   = status.Error(codes.ResourceExhausted, "rate limit exceeded; retrying will not help")
	exhausted      = status.New(codes.ResourceExhausted, "rate limit exceeded")
)

// reply is how a call ends. Its trailer is set only at the end, because a refused message replaces it.
type reply struct {
	trailer metadata.MD
	err     error
}

func (r reply) finish(ctx context.Context) error {
	_ = grpc.SetTrailer(ctx, r.trailer) // fails only if the call is already over
	return r.err
}

// trailerOf returns the quota headers for decision, and for a refusal the pushback that gRPC's retries obey.
func (l *Limiter) trailerOf(decision *sluice.Decision) metadata.MD {
	if decision.Allowed && !l.calls.WritesHeaders() {
		return nil
	}
	headers, trailer := map[string][]string{}, metadata.MD{}
	l.calls.WriteHeaders(headers, decision)
	for name, values := range headers {
		trailer.Set(name, values...) // which puts the name in lower case
	}
	if !decision.Allowed {
		pushback := int64(-1) // do not retry
		if decision.RetryAfter != sluice.Never {
			pushback = admit.RoundUp(decision.RetryAfter, time.Millisecond)
		}
		trailer.Set("grpc-retry-pushback-ms", strconv.FormatInt(pushback, 10))
	}
	return trailer
}

// refusalError is never nil, which would let the call through.
func (l *Limiter) refusalError(c call, decision *sluice.Decision) error {
	if l.refuse != nil {
		if err := l.refuse(c.ctx, c.method, *decision); err != nil {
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
