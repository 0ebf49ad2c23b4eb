// Package grpclimit limits the calls that a gRPC server takes.
//
// With no options each client address has its own quota. A refusal is RESOURCE_EXHAUSTED, with a
// RetryInfo detail and the pushback trailer that gRPC's own retries obey. A store's error is
// UNAVAILABLE. A LeakyBucket's Delay is slept before the handler runs.
package grpclimit

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
	"github.com/sluice/sluice/internal/admit"
)

// UnaryServerInterceptor limits unary calls by store. If store or an option is invalid, it logs why
// and fails every call as UNAVAILABLE. Use [New] to have that error at start-up.
func UnaryServerInterceptor(store sluice.Store, opts ...Option) grpc.UnaryServerInterceptor {
	limiter, err := New(store, opts...)
	if err != nil {
		logInvalid(err)
		return func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
			return nil, errUnavailable
		}
	}
	return limiter.Unary
}

// StreamServerInterceptor is [UnaryServerInterceptor] for the opening of streams.
func StreamServerInterceptor(store sluice.Store, opts ...Option) grpc.StreamServerInterceptor {
	limiter, err := New(store, opts...)
	if err != nil {
		logInvalid(err)
		return func(any, grpc.ServerStream, *grpc.StreamServerInfo, grpc.StreamHandler) error {
			return errUnavailable
		}
	}
	return limiter.Stream
}

func logInvalid(err error) { slog.Error("sluice: every call will fail as UNAVAILABLE", "error", err) }

// Limiter has both interceptors. It is safe for concurrent use.
type Limiter struct {
	calls    *admit.Guard[call]
	messages *admit.Guard[call] // nil if messages are not limited
}

// call is what keys and hooks are given.
type call struct {
	ctx    context.Context
	method string
}

// New returns a Limiter, or what is wrong with store or an option.
func New(store sluice.Store, opts ...Option) (*Limiter, error) {
	c := config{Config: admit.NewConfig[call](store)}
	c.Forwarded = func(c call) []string { return metadata.ValueFromIncomingContext(c.ctx, "x-forwarded-for") }
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	var l Limiter
	var err error
	if l.calls, err = admit.New(c.Config); err != nil {
		return nil, fmt.Errorf("grpclimit: %w", err)
	}
	if len(c.messageLimits) > 0 {
		c.Limits, c.Cost = c.messageLimits, nil
		if l.messages, err = admit.New(c.Config); err != nil {
			return nil, fmt.Errorf("grpclimit: message %w", err)
		}
	}
	return &l, nil
}

// ServerOptions installs both interceptors: grpc.NewServer(limiter.ServerOptions()...).
func (l *Limiter) ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(l.Unary), grpc.ChainStreamInterceptor(l.Stream)}
}

// Unary is a [grpc.UnaryServerInterceptor].
func (l *Limiter) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	c := call{ctx: ctx, method: info.FullMethod}
	if client, limited := l.calls.Client(c, peerOf(ctx)); limited {
		if err := charge(l.calls, c, client); err != nil {
			return nil, err
		}
	}
	return handler(ctx, req)
}

// Stream is a [grpc.StreamServerInterceptor].
func (l *Limiter) Stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	c := call{ctx: stream.Context(), method: info.FullMethod}
	client, limited := l.calls.Client(c, peerOf(c.ctx))
	if !limited {
		return handler(srv, stream)
	}
	if err := charge(l.calls, c, client); err != nil {
		return err
	}
	if l.messages == nil {
		return handler(srv, stream)
	}
	return serveLimited(srv, &limitedStream{ServerStream: stream, guard: l.messages, call: c, client: client}, handler)
}

func peerOf(ctx context.Context) addrkey.Address {
	p, ok := peer.FromContext(ctx)
	if !ok || p.Addr == nil {
		return addrkey.Address{}
	}
	if tcp, ok := p.Addr.(*net.TCPAddr); ok {
		return addrkey.From(tcp.AddrPort().Addr())
	}
	return addrkey.Parse(p.Addr.String())
}

const (
	pushbackTrailer = "grpc-retry-pushback-ms"
	neverRetry      = "-1"
)

var (
	errUnavailable = status.Error(codes.Unavailable, "rate limiter unavailable")
	errNeverFits   = status.Error(codes.ResourceExhausted, "rate limit exceeded; retrying will not help")
	exhausted      = status.New(codes.ResourceExhausted, "rate limit exceeded")
)

// charge returns nil if c may go ahead, or else the status to end it with.
func charge(guard *admit.Guard[call], c call, client string) error {
	var decision sluice.Decision
	switch guard.Admit(c.ctx, c, client, &decision) {
	case admit.Refused:
		return refuse(c.ctx, decision.RetryAfter)
	case admit.Failed:
		return errUnavailable
	case admit.Abandoned:
		return status.FromContextError(c.ctx.Err()).Err()
	case admit.Allowed, admit.Waived:
	}
	return nil
}

// refuse sets no header: a client retries only a reply that is trailers alone.
func refuse(ctx context.Context, wait time.Duration) error {
	if wait == sluice.Never {
		pushBack(ctx, neverRetry)
		return errNeverFits
	}
	pushBack(ctx, strconv.FormatInt(admit.RoundUp(wait, time.Millisecond), 10))
	detailed, err := exhausted.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	if err != nil {
		return exhausted.Err()
	}
	return detailed.Err()
}

func pushBack(ctx context.Context, milliseconds string) {
	// This fails only where there is no stream left to answer on.
	_ = grpc.SetTrailer(ctx, metadata.MD{pushbackTrailer: {milliseconds}})
}
