// Package grpclimit limits the calls that a gRPC server accepts. It has the options of httplimit, and
// can also limit the messages of a stream.
//
// With no options each client address has its own quota. A refused call fails as RESOURCE_EXHAUSTED,
// with a RetryInfo detail and the pushback trailer that gRPC's own retries obey. If a store returns an
// error, the call fails as UNAVAILABLE. Under a LeakyBucket, a call waits for its Delay before the
// handler runs, for up to 30 seconds (see [WithMaxDelay]).
package grpclimit

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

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
	config   config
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
	l := &Limiter{config: c}
	var err error
	if l.calls, err = admit.New(c.Config); err != nil {
		return nil, fmt.Errorf("grpclimit: %w", err)
	}
	if len(c.messageLimits) > 0 {
		// A delayed message slows its sender, which is the purpose, so only the deadline bounds its delay.
		c.Limits, c.Cost, c.MaxDelay, c.Receipts = c.messageLimits, nil, sluice.Never, false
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
	ctx, report := l.newReport(ctx)
	defer report.send(ctx)
	ctx, _, err := l.admitCall(ctx, c)
	if err != nil {
		return nil, err
	}
	return handler(ctx, req)
}

// Stream is a [grpc.StreamServerInterceptor].
func (l *Limiter) Stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	c := call{ctx: stream.Context(), method: info.FullMethod}
	ctx, report := l.newReport(c.ctx)
	defer report.send(ctx)
	ctx, client, err := l.admitCall(ctx, c)
	if err != nil {
		return err
	}
	if report != nil || l.config.Receipts {
		stream = &contextStream{ServerStream: stream, ctx: ctx}
	}
	if l.messages == nil || client == "" {
		return handler(srv, stream)
	}
	limited := &limitedStream{ServerStream: stream, limiter: l, call: c, client: client}
	err = handler(srv, limited)
	if failure := limited.failure.Load(); failure != nil {
		return failure.end(ctx)
	}
	return err
}

// admitCall returns the handler's context, which is derived from ctx, or the error that ends the call. The
// client is "" if the call is exempt.
func (l *Limiter) admitCall(ctx context.Context, c call) (_ context.Context, client string, err error) {
	var verdict admit.Verdict
	client, limited := l.calls.Client(c, peerOf(ctx))
	if limited {
		outcome := l.calls.Admit(ctx, c, client, &verdict)
		if outcome == admit.Refused {
			setTrailer(ctx, pushbackOf(ctx, &verdict))
		}
		if outcome == admit.Refused || outcome == admit.Allowed && l.config.Headers != 0 {
			reportQuota(ctx, &verdict.Quota)
		}
		err = l.errorOf(c, outcome, &verdict)
	}
	if l.config.Receipts && err == nil {
		ctx = l.calls.WithReceipts(ctx, verdict.Receipts)
	}
	return ctx, client, err
}

// Receipts returns the receipts of the call that ctx belongs to, so that a handler can settle what the call
// really cost. There is one for each limit of each limiter that has [WithReceipts]: the outermost limiter
// first, and in each its first store and then those of [WithLimit]. If the call was not charged, as when it
// is exempt, they are zero, and settling them does nothing. A stream's messages have none.
func Receipts(ctx context.Context) []sluice.Receipt { return admit.Receipts(ctx) }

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
