package grpclimit_test

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/grpclimit"
)

const (
	loopback     = "127.0.0.1"
	unaryMethod  = testpb.TestService_EmptyCall_FullMethodName
	streamMethod = testpb.TestService_StreamingInputCall_FullMethodName

	// The policy's own back-off is far too short: only the pushback can make the one retry pass.
	retryOnce = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2, "initialBackoff": "0.001s",
		"maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`
)

type service struct {
	testpb.UnimplementedTestServiceServer
}

func (service) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, nil
}

// StreamingInputCall counts the messages. It treats any error as the end of the stream, as a careless handler would.
func (service) StreamingInputCall(stream testpb.TestService_StreamingInputCallServer) error {
	var count int32
	for {
		if _, err := stream.Recv(); err != nil {
			return stream.SendAndClose(&testpb.StreamingInputCallResponse{AggregatedPayloadSize: count})
		}
		count++
	}
}

type caller struct{ testpb.TestServiceClient }

// serve starts a real server on loopback.
func serve(t *testing.T, serverOptions []grpc.ServerOption, dialOptions ...grpc.DialOption) caller {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", loopback+":0")
	require.NoError(t, err)
	return serveOn(t, listener, serverOptions, dialOptions...)
}

// serveInMemory is serve for a synctest bubble, in which time cannot advance while a socket is being read.
func serveInMemory(t *testing.T, serverOptions []grpc.ServerOption, dialOptions ...grpc.DialOption) caller {
	t.Helper()
	listener := bufconn.Listen(1 << 16)
	dial := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })
	return serveOn(t, listener, serverOptions, append(dialOptions, dial)...)
}

func serveOn(t *testing.T, listener net.Listener, serverOptions []grpc.ServerOption, dialOptions ...grpc.DialOption) caller {
	t.Helper()
	server := grpc.NewServer(serverOptions...)
	testpb.RegisterTestServiceServer(server, service{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(),
		append(dialOptions, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return caller{testpb.NewTestServiceClient(conn)}
}

func limits(t *testing.T, store sluice.Store, opts ...grpclimit.Option) []grpc.ServerOption {
	t.Helper()
	limiter, err := grpclimit.New(store, opts...)
	require.NoError(t, err)
	return limiter.ServerOptions()
}

// reply is what a client sees of a call.
type reply struct {
	code      codes.Code
	message   string
	retryInfo time.Duration
	pushback  []string
	quota     metadata.MD
	received  int32
}

func replyOf(err error, trailer metadata.MD) reply {
	s := status.Convert(err)
	r := reply{code: s.Code(), message: s.Message(), pushback: trailer.Get("grpc-retry-pushback-ms"), quota: quotaIn(trailer)}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			r.retryInfo = info.GetRetryDelay().AsDuration()
		}
	}
	return r
}

func (c caller) unary(ctx context.Context, pairs ...string) reply {
	var trailer metadata.MD
	_, err := c.EmptyCall(metadata.AppendToOutgoingContext(ctx, pairs...), &testpb.Empty{}, grpc.Trailer(&trailer))
	return replyOf(err, trailer)
}

func (c caller) stream(ctx context.Context, messages int) reply {
	stream, err := c.StreamingInputCall(ctx)
	if err != nil {
		return replyOf(err, nil)
	}
	for range messages {
		if err := stream.Send(&testpb.StreamingInputCallRequest{}); errors.Is(err, io.EOF) {
			break // the status comes from the receiving side
		}
	}
	response, err := stream.CloseAndRecv()
	r := replyOf(err, stream.Trailer())
	r.received = response.GetAggregatedPayloadSize()
	return r
}
