package grpclimit_test

import (
	"context"
	"go/ast"
	"go/build"
	"go/doc"
	"go/parser"
	"go/token"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/grpclimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

// optionsOf lists the exported functions that return an Option, in the package in dir.
func optionsOf(t *testing.T, dir string) (names []string) {
	t.Helper()
	fileSet := token.NewFileSet()
	var files []*ast.File
	for _, name := range sluice.Must(build.ImportDir(dir, 0)).GoFiles {
		files = append(files, sluice.Must(parser.ParseFile(fileSet, filepath.Join(dir, name), nil, 0)))
	}
	for _, declared := range sluice.Must(doc.NewFromFiles(fileSet, files, dir)).Types {
		if declared.Name == "Option" {
			for _, option := range declared.Funcs {
				names = append(names, option.Name)
			}
		}
	}
	return names
}

func TestHTTPAndGRPCHaveTheSameOptions(t *testing.T) {
	onlyGRPC := []string{"WithMessageLimit"} // HTTP has no messages
	assert.ElementsMatch(t, slices.Concat(optionsOf(t, "../httplimit"), onlyGRPC), optionsOf(t, "."))
}

func TestANilOptionIsIgnored(t *testing.T) {
	c := serve(t, limits(t, admittest.Frozen(t, "fixed-window 1/m"), nil))
	assert.Equal(t, codes.OK, c.unary(t.Context()).code)
	assert.Equal(t, codes.ResourceExhausted, c.unary(t.Context()).code)
}

func TestALimitCanHaveItsOwnCost(t *testing.T) {
	costs := func(n int64) func(context.Context, string) int64 {
		return func(context.Context, string) int64 { return n }
	}
	const rule = "fixed-window 10/m"
	first, sameCost, ownCost := admittest.Frozen(t, rule), admittest.Frozen(t, rule), admittest.Frozen(t, rule)
	serve(t, limits(t, first, grpclimit.WithCost(costs(4)), grpclimit.WithLimit(sameCost, grpclimit.ByAddress()),
		grpclimit.WithLimitAndCost(ownCost, grpclimit.ByAddress(), costs(1)))).unary(t.Context())
	assert.EqualValues(t, 6, admittest.Remaining(t, first, loopback))
	assert.EqualValues(t, 6, admittest.Remaining(t, sameCost, loopback))
	assert.EqualValues(t, 9, admittest.Remaining(t, ownCost, loopback))
}

func TestAnotherForwardedHeader(t *testing.T) {
	for name, value := range map[string]string{
		"x-real-ip": "2001:db8::7", "X-Real-IP": "2001:db8::7",
		"forwarded": `for="[2001:db8::7]:4711";proto=https`, "cloudfront-viewer-address": "2001:db8:0:0:0:0:0:7:46532",
	} {
		store := admittest.Allowing()
		serve(t, limits(t, store, grpclimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.0/8")), grpclimit.WithForwardedHeader(name))).
			unary(t.Context(), "x-forwarded-for", "192.0.2.9", name, value)
		assert.Equal(t, []string{"2001:db8::/64"}, store.Keys(), name)
	}
}

func TestTheRefusalHandlerGivesTheError(t *testing.T) {
	handler := grpclimit.WithRefusalHandler(func(_ context.Context, method string, d sluice.Decision) error {
		return status.Errorf(codes.PermissionDenied, "%s: %v", method, d.Rule)
	})
	c := serve(t, limits(t, admittest.Frozen(t, "fixed-window 1/m"), handler,
		grpclimit.WithMessageLimit(admittest.Frozen(t, "blocked"), grpclimit.Global())))
	assert.Equal(t, reply{code: codes.PermissionDenied, message: streamMethod + ": blocked", pushback: []string{"-1"}}, c.stream(t.Context(), 1))
	assert.Equal(t, reply{code: codes.PermissionDenied, message: unaryMethod + ": fixed-window 1/m", pushback: []string{"60000"}}, c.unary(t.Context()))
}

func TestARefusalHandlerCannotAllowTheCall(t *testing.T) {
	interceptor := grpclimit.UnaryServerInterceptor(admittest.Frozen(t, "blocked"),
		grpclimit.WithRefusalHandler(func(context.Context, string, sluice.Decision) error { return nil }))
	_, err := interceptor(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) {
		require.Fail(t, "the handler ran")
		return nil, nil
	})
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
}
