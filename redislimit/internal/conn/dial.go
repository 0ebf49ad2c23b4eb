package conn

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// dialTimeout bounds an attempt to connect, for which no call waits longer than its own timeout.
	// While one hangs no other is made, so it is also how late a recovery can be noticed.
	dialTimeout = 2 * time.Second

	// topologyInterval is how often to ask which nodes are the primaries. A frozen primary closes no
	// connection, and the client may miss Sentinel's one announcement.
	topologyInterval = 2 * time.Second

	// closeTimeout bounds Close. The client gives a silent server a second for each connection, which it
	// can do in the background.
	closeTimeout = 100 * time.Millisecond
)

// errBadURL quotes neither the URL nor the parser's error: a password that was not escaped can end up in
// any part of a URL.
var errBadURL = errors.New("redislimit: the URL is not of the form " +
	"redis[s]://[user:password@]host[:port][/db][?option=value&...], with any /, ?, #, @ or % in a password escaped")

// Open returns a [Client] that connects when it is first used. Each of adjust may change the options.
func Open(rawURL string, timeout time.Duration, adjust []func(*valkey.ClientOption)) (Client, error) {
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Opaque != "" || strings.Contains(rawURL, "#") || strings.Contains(parsed.RawQuery, "@") {
		return nil, errBadURL
	}
	query, queryErr := url.ParseQuery(parsed.RawQuery)
	options, err := valkey.ParseURL(rawURL)
	if err != nil || queryErr != nil {
		return nil, errBadURL
	}

	options.DisableCache = true // an ACL may deny CLIENT TRACKING
	options.DisableRetry = true // the circuit breaker decides when to try again
	options.AlwaysPipelining = true
	if options.Dialer.Timeout == 0 {
		options.Dialer.Timeout = max(dialTimeout, timeout)
	}
	options.ClusterOption.ShardsRefreshInterval = topologyInterval
	if options.TLSConfig != nil && options.Sentinel.MasterSet != "" {
		options.TLSConfig.ServerName = "" // each server is checked against the name that it is dialled by
	}
	options.Sentinel.Username, options.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
	options.Sentinel.Dialer, options.Sentinel.TLSConfig = options.Dialer, options.TLSConfig
	options.Sentinel.TopologyRefreshInterval = topologyInterval
	for _, change := range adjust {
		change(&options)
	}
	if options.ConnLifetime != 0 {
		return nil, errors.New("redislimit: ConnLifetime must be 0: with it the client sends a charge twice")
	}
	d := &dialer{options: options}
	return valkeyClient{d.connect, d.close}, nil
}

// dialer is a singleflight that keeps its first success. The client reconnects by itself from then on.
type dialer struct {
	options valkey.ClientOption

	mu      sync.Mutex
	attempt *attempt // nil before the first, and after one that failed
}

type attempt struct {
	done   chan struct{}
	client valkey.Client
	err    error
}

func (d *dialer) connect(ctx context.Context) (valkey.Client, error) {
	d.mu.Lock()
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
		return nil, classify(ctx.Err(), false)
	}
}

func (d *dialer) dial(a *attempt) {
	defer close(a.done)
	client, err := valkey.NewClient(d.options)
	if err == nil {
		a.client = client
		return
	}
	if client != nil {
		go client.Close()
	}
	if a.err = classifyValkey(err); valkey.IsValkeyNil(err) {
		a.err = fmt.Errorf("%w: Sentinel knows no master set %q", errPermanent, d.options.Sentinel.MasterSet)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.attempt == a {
		d.attempt = nil
	}
}

// close leaves behind an attempt that has failed with ErrClosed, so that no other is made.
func (d *dialer) close() {
	closed := &attempt{done: make(chan struct{}), err: ErrClosed}
	close(closed.done)
	d.mu.Lock()
	last := d.attempt
	d.attempt = closed
	d.mu.Unlock()
	if last == nil {
		return
	}
	finished, finish := context.WithTimeout(context.Background(), closeTimeout)
	go func() {
		defer finish()
		if <-last.done; last.client != nil {
			last.client.Close()
		}
	}()
	<-finished.Done()
}
