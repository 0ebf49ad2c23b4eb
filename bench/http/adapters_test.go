package http_test

import (
	"context"
	"fmt"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
	"github.com/sluice/sluice/grpclimit"
	"github.com/sluice/sluice/promlimit"
)

// trailerSink stands in for the server's stream, on which a refusal sets its trailer.
type trailerSink struct{ grpc.ServerTransportStream }

func (trailerSink) SetTrailer(metadata.MD) error { return nil }

func interceptorLoop(interceptor grpc.UnaryServerInterceptor) harness.Loop {
	calls := make([]context.Context, clients)
	for i := range calls {
		address := &net.TCPAddr{IP: net.IPv4(198, 18, byte(i/250), byte(i%250+1)), Port: 40000}
		ctx := grpcpeer.NewContext(context.Background(), &grpcpeer.Peer{Addr: address})
		calls[i] = grpc.NewContextWithServerTransportStream(ctx, trailerSink{})
	}
	info := &grpc.UnaryServerInfo{FullMethod: "/shop.Cart/Add"}
	handler := func(_ context.Context, request any) (any, error) { return request, nil }
	loop := func(first, n int) (admitted int) {
		for i := first; i < first+n; i++ {
			if _, err := interceptor(calls[i%clients], nil, info, handler); err == nil {
				admitted++
			}
		}
		return admitted
	}
	loop(0, clients)
	return loop
}

func BenchmarkGRPC(b *testing.B) {
	var rows []harness.Row
	for _, path := range []harness.Path{harness.Admit, harness.Refuse} {
		rows = append(rows, harness.Row{Name: fmt.Sprintf("path=%s/impl=sluice", path), Build: func() harness.Sampler {
			return harness.Throughput(path, interceptorLoop(grpclimit.UnaryServerInterceptor(newStore(path))))
		}})
	}
	harness.Compare(b, rows...)
}

func takeSampler(store sluice.Store) harness.Sampler {
	keys := make([]string, clients)
	for i := range keys {
		keys[i] = fmt.Sprintf("198.18.%d.%d", i/250, i%250+1)
	}
	return harness.Throughput(harness.Admit, func(first, n int) (admitted int) {
		for i := first; i < first+n; i++ {
			if decision, _ := store.Take(context.Background(), keys[i%clients], 1); decision.Allowed {
				admitted++
			}
		}
		return admitted
	})
}

func BenchmarkMetrics(b *testing.B) {
	harness.Compare(b,
		harness.Row{Name: "path=admit/impl=sluice", Build: func() harness.Sampler { return takeSampler(newStore(harness.Admit)) }},
		harness.Row{Name: "path=admit/impl=sluice-promlimit", Build: func() harness.Sampler {
			return takeSampler(harness.Must(promlimit.Wrap(newStore(harness.Admit), "api", nil)))
		}})
}
