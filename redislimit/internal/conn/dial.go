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

// dialer connects once. The client reconnects by itself from then on.
type dialer struct {
	options valkey.ClientOption

	mu     sync.Mutex // held while dialling, so that there is one attempt at a time
	client valkey.Client
	closed bool
}

func (d *dialer) connect(ctx context.Context) (valkey.Client, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return nil, ErrClosed
	case ctx.Err() != nil: // It ended behind another attempt.
		return nil, classify(ctx.Err(), false)
	case d.client != nil:
		return d.client, nil
	}
	client, err := valkey.NewClient(d.options)
	if err == nil {
		d.client = client
		return client, nil
	}
	if client != nil {
		go client.Close()
	}
	if valkey.IsValkeyNil(err) {
		return nil, fmt.Errorf("%w: Sentinel knows no master set %q", errPermanent, d.options.Sentinel.MasterSet)
	}
	return nil, classifyValkey(err)
}

func (d *dialer) close() {
	finished, finish := context.WithTimeout(context.Background(), closeTimeout)
	go func() {
		defer finish()
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.closed = true; d.client != nil {
			d.client.Close()
		}
	}()
	<-finished.Done()
}
