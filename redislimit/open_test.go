package redislimit_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func TestBadInputIsNamed(t *testing.T) {
	url := downURL(t)
	for want, opts := range map[string][]redislimit.Option{
		"WithTimeout":       {redislimit.WithTimeout(0)},
		"WithFailurePolicy": {redislimit.WithFailurePolicy(9)},
		"at least 1":        {redislimit.WithFallbackShare(0)},
		"FallBack":          {redislimit.WithFallbackShare(2), redislimit.WithFailurePolicy(redislimit.AdmitAll)},
		"TokenBucket":       {leasing},
		"ConnLifetime":      {redislimit.WithClientOptions(func(o *valkey.ClientOption) { o.ConnLifetime = time.Hour })},
		"WithRuleTTL":       {redislimit.WithRuleTTL(0)},
		"WithMaxKeys":       {redislimit.WithMaxKeys(-1)},
	} {
		_, err := redislimit.Open(url, "test", sluice.FixedWindow{Limit: 1, Per: time.Second}, opts...)
		require.ErrorContains(t, err, want)
	}
	for _, name := range []string{"", strings.Repeat("n", 129)} {
		_, err := redislimit.Open(url, name, slow(1))
		require.ErrorContains(t, err, "name")
	}
	_, err := redislimit.New(nil, "test", slow(1))
	require.ErrorContains(t, err, "client is nil")

	l := open(t, url, "test", slow(1))
	for _, rule := range []sluice.Rule{
		nil, sluice.All{}, bucket(0, time.Second, 1), bucket(1, 60*day+1, 1), bucket(1<<52, time.Hour, 1),
		sluice.FixedWindow{Limit: 1, Per: 999},
	} {
		_, err := redislimit.Open(url, "test", rule)
		require.ErrorIs(t, err, sluice.ErrInvalidRule, rule)
		require.ErrorIs(t, l.SetRule(rule), sluice.ErrInvalidRule, rule)
	}
	assert.Equal(t, slow(1), l.Rule())
}

func TestANilOptionIsIgnored(t *testing.T) {
	url := redistest.Start(t).URL()
	assert.Equal(t, 1, passes(t, open(t, url, "test", slow(1), append([]redislimit.Option{nil}, strict()...)...), "a", 2))
	var table customers
	table.rules.Store("b", slow(1))
	assert.Equal(t, 1, passes(t, table.open(t, url, strict(nil)...), "b", 2))
}

func TestNoErrorAboutAURLShowsItsPassword(t *testing.T) {
	for _, url := range []string{
		"redis://:s3cret@127.0.0.1:port", "redis://u:s3cret@127.0.0.1/db", "http://:s3cret@127.0.0.1", "u:s3cret@127.0.0.1",
		"redis://u:s3cret%zz@127.0.0.1", "redis://u:1/s3cret@127.0.0.1", "redis://u:1/2/s3cret@127.0.0.1",
		"redis://:1#s3cret@127.0.0.1", "redis://:1?s3cret@127.0.0.1", "redis://127.0.0.1?sentinel_password=s3cret%zz",
		"redis://:s3cret@127.0.0.1?dial_timeout=s3cret", "redis:s3cret",
	} {
		_, err := redislimit.Open(url, "test", slow(1))
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func requirePermanentError(t *testing.T, url, want string, opts ...redislimit.Option) {
	t.Helper()
	l := open(t, url, "test", slow(1), append(opts, redislimit.WithTimeout(20*time.Second))...)
	for range 2 {
		_, err := l.Take(t.Context(), "k", 1)
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, redislimit.ErrUnavailable)
		require.NotContains(t, fmt.Sprintf("%v %+v", err, err), "s3cret")
	}
	require.Zero(t, l.Outages())
}

func TestAWrongPasswordIsAnErrorAndNotAnOutage(t *testing.T) {
	server := redistest.Start(t, "requirepass s3cret/@")
	requirePermanentError(t, "redis://:s3cret@"+server.Addr, "WRONGPASS")
	requirePermanentError(t, server.URL(), "NOAUTH")
	assert.Equal(t, 1, passes(t, open(t, "redis://:s3cret%2F%40@"+server.Addr+"/3", "test", slow(1), strict()...), "k", 2))

	echoing := redistest.Start(t, `rename-command AUTH ""`)
	requirePermanentError(t, "redis://:"+strings.Repeat("s3cret", 30)+"@"+echoing.Addr+"?protocol=2", "unknown command")
	requirePermanentError(t, echoing.URL()+"?protocol=2", "unknown command", redislimit.WithClientOptions(func(o *valkey.ClientOption) {
		o.AuthCredentialsFn = func(valkey.AuthCredentialsContext) (valkey.AuthCredentials, error) {
			return valkey.AuthCredentials{Password: "s3cret"}, nil
		}
	}))
}

func TestCloseDoesNotWaitForAFrozenServer(t *testing.T) {
	server := redistest.Start(t)
	l := open(t, server.URL(), "test", slow(1), redislimit.WithTimeout(time.Hour), redislimit.WithFailurePolicy(redislimit.AdmitAll))
	take(t, l, "k", 1)
	server.Freeze()
	result := inFlight(t, func() error { return errorOf(l.Take(t.Context(), "k", 1)) })
	require.NoError(t, l.Close())
	require.ErrorIs(t, <-result, redislimit.ErrClosed)
}

func TestTLS(t *testing.T) {
	relay, authority := redistest.StartTLS(t, redistest.Start(t).Addr)
	url := "rediss://" + relay.Addr
	requirePermanentError(t, url, "certificate")
	trusting := redislimit.WithClientOptions(func(o *valkey.ClientOption) { o.TLSConfig.RootCAs = authority })
	assert.Equal(t, 1, passes(t, open(t, url, "test", slow(1), strict(trusting)...), "k", 2))
	for _, option := range []string{"ssl=true", "tls=1"} {
		assert.Equal(t, 1, passes(t, open(t, "redis://"+relay.Addr+"?"+option, option, slow(1), strict(trusting)...), "k", 2))
	}
}

func TestAURLOptionIsNeverDropped(t *testing.T) {
	for url, want := range map[string]string{
		"redis://127.0.0.1?ssl_cert_reqs=none":           "unknown option",
		"redis://127.0.0.1?sentinel_password=a&s3cret=b": "unknown option",
		"redis://127.0.0.1?ssl=yes":                      "true or false",
		"rediss://127.0.0.1?ssl=false":                   "agree with its scheme",
		"unix:///run/redis.sock?tls=true":                "agree with its scheme",
	} {
		_, err := redislimit.Open(url, "test", slow(1))
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestAUnixSocket(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	redistest.Start(t, "unixsocket "+socket)
	assert.Equal(t, 1, passes(t, open(t, "unix://"+socket, "test", slow(1), strict()...), "k", 2))
}

const releasedACL = "ACL SETUSER limiter on >s3cret ~sluice:* +eval +evalsha +time +get +getrange +set +setrange +pexpire +pttl +del +ping +cluster|slots"

func TestTheDocumentedACLIsEnough(t *testing.T) {
	server := redistest.Start(t)
	server.Do(strings.Fields(releasedACL)...)
	url := "redis://limiter:s3cret@" + server.Addr
	l := open(t, url, "test", sluice.SlidingLog{Limit: 100, Per: time.Hour}, strict()...)
	assert.Equal(t, 100, passes(t, l, "k", 101))
	require.NoError(t, l.SetRule(sluice.SlidingLog{Limit: 10, Per: day}))
	assert.Zero(t, passes(t, l, "k", 1))
	require.NoError(t, l.Reset(t.Context(), "k"))

	counting := open(t, url, "test", slow(1), redislimit.WithTimeout(20*time.Second))
	take(t, counting, "k", 1)
	take(t, open(t, url, "test", slow(1), redislimit.WithTimeout(20*time.Second)), "k", 1)
	redistest.Await(t, "the machines have counted each other", func() bool { return counting.Machines() == 2 })

	requirePermanentError(t, url+"/2", "NOPERM")
	server.Do("ACL", "SETUSER", "limiter", "+select")
	assert.Equal(t, 1, passes(t, open(t, url+"/2", "test", slow(1), strict()...), "k", 2))

	server.Do("ACL", "SETUSER", "limiter", "-evalsha")
	requirePermanentError(t, url, "NOPERM")
}

func TestOpenConnectsInTheBackgroundAndCloseDisconnects(t *testing.T) {
	server := redistest.Start(t)
	l := machine(t, server, slow(1))
	redistest.Await(t, "the script is loaded", func() bool { return server.ScriptCalls() > 0 })
	take(t, l, "k", 1)

	waited := make(chan error)
	go func() { waited <- l.WaitN(t.Context(), "k", 1) }()
	require.NoError(t, l.Close())
	require.ErrorIs(t, <-waited, redislimit.ErrClosed)
	_, err := l.Take(t.Context(), "k", 1)
	require.ErrorIs(t, err, redislimit.ErrClosed)
	require.ErrorIs(t, l.Reset(t.Context(), "k"), redislimit.ErrClosed)
	redistest.Await(t, "the connections are closed", func() bool { return server.Info("connected_clients:") == 1 })

	client := newClient(t, server)
	require.NoError(t, sluice.Must(redislimit.New(client, "test", slow(1))).Close())
	require.NoError(t, client.Do(t.Context(), client.B().Ping().Build()).Error(), "a borrowed client stays open")
}
