package redislimit

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// dialTimeout bounds an attempt to connect, for which no call waits longer than its own timeout.
	// While one hangs no other is made, so it is also how late a recovery can be noticed.
	dialTimeout = 2 * time.Second

	// topologyInterval is how often to ask who the primaries are. A frozen primary closes no
	// connection, and the client may miss Sentinel's one announcement.
	topologyInterval = 2 * time.Second
)

// A connector gives the client to call.
type connector interface {
	connect(ctx context.Context) (valkey.Client, error)
	disconnect()
}

// borrowed is the user's client, which is the user's to close.
type borrowed struct{ client valkey.Client }

func (b borrowed) connect(context.Context) (valkey.Client, error) { return b.client, nil }
func (borrowed) disconnect()                                      {}

// dialer makes a client when one is first needed, and tries again until it has one. The client
// reconnects by itself from then on.
type dialer struct {
	options valkey.ClientOption
	client  atomic.Pointer[valkey.Client]

	mu      sync.Mutex
	attempt *attempt
	closed  bool
}

type attempt struct {
	done   chan struct{}
	client valkey.Client
	err    error
}

// errBadURL quotes nothing, nor the parser's error: a password that was not escaped can end up in any
// part of a URL.
var errBadURL = errors.New("redislimit: the URL is not of the form " +
	"redis[s]://[user:password@]host[:port][/db][?option=value&...], with any /, ?, #, @ or % in a password escaped")

func newDialer(rawURL string, c *config) (*dialer, error) {
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Opaque != "" || strings.Contains(rawURL, "#") || strings.Contains(parsed.RawQuery, "@") {
		return nil, errBadURL
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, errBadURL
	}
	options, err := valkey.ParseURL(rawURL)
	if err != nil {
		return nil, errBadURL
	}

	options.DisableCache = true // an ACL may deny CLIENT TRACKING
	options.DisableRetry = true // the limiter's own probes decide when to try again
	options.AlwaysPipelining = true
	if options.Dialer.Timeout == 0 {
		options.Dialer.Timeout = max(dialTimeout, c.timeout)
	}
	options.ClusterOption.ShardsRefreshInterval = topologyInterval
	if options.TLSConfig != nil && options.Sentinel.MasterSet != "" {
		options.TLSConfig.ServerName = "" // each server is checked against the name that it is dialled by
	}
	options.Sentinel.Username, options.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
	options.Sentinel.Dialer, options.Sentinel.TLSConfig = options.Dialer, options.TLSConfig
	options.Sentinel.TopologyRefreshInterval = topologyInterval
	for _, adjust := range c.adjustClient {
		adjust(&options)
	}
	if options.ConnLifetime != 0 {
		return nil, errors.New("redislimit: ConnLifetime must be 0: with it the client sends a charge twice")
	}
	return &dialer{options: options}, nil
}

func (d *dialer) connect(ctx context.Context) (valkey.Client, error) {
	if client := d.client.Load(); client != nil {
		return *client, nil
	}
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return nil, ErrClosed
	}
	if d.attempt == nil {
		d.attempt = &attempt{done: make(chan struct{})}
		go d.dial(d.attempt)
	}
	a := d.attempt
	d.mu.Unlock()

	select {
	case <-a.done:
		return a.client, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (d *dialer) dial(a *attempt) {
	defer close(a.done)
	client, err := valkey.NewClient(d.options)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case err != nil:
		a.err, d.attempt = d.explain(err), nil
	case d.closed:
		a.err = ErrClosed
	default:
		a.client = client
		d.client.Store(&client)
		return
	}
	if client != nil {
		go client.Close()
	}
}

// explain classifies a failure to connect.
func (d *dialer) explain(err error) error {
	if valkey.IsValkeyNil(err) {
		return fmt.Errorf("%w: Sentinel knows no master set %q", errFault, d.options.Sentinel.MasterSet)
	}
	return classify(err)
}

func (d *dialer) disconnect() {
	d.mu.Lock()
	d.closed = true
	client := d.client.Swap(nil)
	d.mu.Unlock()
	if client == nil {
		return
	}
	// The client gives a silent server a second for each connection, which it can do unattended.
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		(*client).Close()
	}()
	select {
	case <-closed:
	case <-time.After(DefaultTimeout):
	}
}
