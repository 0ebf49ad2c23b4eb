// Package grpclimit limits the calls that a gRPC server accepts. It has the options of httplimit, and
// can also limit the messages of a stream.
//
// With no options each client address has its own quota. A refused call fails as RESOURCE_EXHAUSTED,
// with a RetryInfo detail and the pushback trailer that gRPC's own retries obey. If a store returns an
// error, the call fails as UNAVAILABLE. Under a LeakyBucket, a call waits for its Delay before the
// handler runs.
package grpclimit

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
	"github.com/sluice/sluice/internal/admit"
)

// UnaryServerInterceptor limits unary calls by store. If store or an option is invalid, it logs why
// and fails every call as UNAVAILABLE. Use [New] to get that error at start-up.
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

// Limiter provides both interceptors. It is safe for concurrent use.
type Limiter struct {
	calls    *admit.Guard[call]
	messages *admit.Guard[call] // nil if messages are not limited
	refuse   func(context.Context, string, sluice.Decision) error
}

// call is the argument of keys, costs and hooks.
type call struct {
	ctx    context.Context
	method string
}

// metadata ignores the case of name.
func (c call) metadata(name string) []string { return metadata.ValueFromIncomingContext(c.ctx, name) }

// New returns a Limiter, or an error if store or an option is invalid.
func New(store sluice.Store, opts ...Option) (*Limiter, error) {
	c := config{Config: admit.NewConfig(store, call.metadata)}
	admit.Apply(&c, opts)
	l := &Limiter{refuse: c.refuse}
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
	return l, nil
}

// ServerOptions installs both interceptors: grpc.NewServer(limiter.ServerOptions()...).
func (l *Limiter) ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(l.Unary), grpc.ChainStreamInterceptor(l.Stream)}
}

// Unary is a [grpc.UnaryServerInterceptor].
func (l *Limiter) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	c := call{ctx: ctx, method: info.FullMethod}
	client, limited := l.calls.Client(c, peerOf(ctx))
	if !limited {
		return handler(ctx, req)
	}
	var response any
	r := l.charge(l.calls, c, client)
	if r.err == nil {
		response, r.err = handler(ctx, req)
	}
	return response, r.finish(ctx)
}

// Stream is a [grpc.StreamServerInterceptor].
func (l *Limiter) Stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	c := call{ctx: stream.Context(), method: info.FullMethod}
	client, limited := l.calls.Client(c, peerOf(c.ctx))
	if !limited {
		return handler(srv, stream)
	}
	r := l.charge(l.calls, c, client)
	switch {
	case r.err != nil:
	case l.messages == nil:
		r.err = handler(srv, stream)
	default:
		wrapped := &limitedStream{ServerStream: stream, limiter: l, call: c, client: client}
		r.err = handler(srv, wrapped)
		if failure := wrapped.failure.Load(); failure != nil {
			r = *failure
		}
	}
	return r.finish(c.ctx)
}

// charge returns a reply with no error if c may go ahead.
func (l *Limiter) charge(guard *admit.Guard[call], c call, client string) (r reply) {
	var decision sluice.Decision
	switch guard.Admit(c.ctx, c, client, &decision) {
	case admit.Allowed:
		if guard == l.calls { // an allowed message is not reported
			r.trailer = l.trailerOf(&decision)
		}
	case admit.Refused:
		r.trailer, r.err = l.trailerOf(&decision), l.refusalError(c, &decision)
	case admit.Failed:
		r.err = errUnavailable
	case admit.Ended:
		r.err = status.FromContextError(c.ctx.Err()).Err()
	case admit.Bypassed:
	}
	return r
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
