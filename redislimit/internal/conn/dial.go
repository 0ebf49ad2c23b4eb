package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// dialTimeout bounds an attempt to connect. While one hangs no other is made, so it is also how late a
	// recovery can be noticed.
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

// urlOptions are those that valkey-go reads, which drops any other in silence, and those read here.
var urlOptions = []string{
	"addr", "client_cache", "client_name", "db", "dial_timeout", "master_set", "max_retries", "protocol",
	"sentinel_password", "sentinel_username", "skip_verify", "ssl", "tls", "write_timeout",
}

func parseURL(rawURL string) (options valkey.ClientOption, _ error) {
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Opaque != "" || strings.Contains(rawURL, "#") || strings.Contains(parsed.RawQuery, "@") {
		return options, errBadURL
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return options, errBadURL
	}
	for name := range query {
		if !slices.Contains(urlOptions, name) {
			return options, fmt.Errorf("redislimit: the URL has an unknown option: the options are %s", strings.Join(urlOptions, ", "))
		}
	}
	switches := slices.Concat(query["ssl"], query["tls"])
	if slices.ContainsFunc(switches, isTrue) && (parsed.Scheme == "redis" || parsed.Scheme == "valkey") {
		parsed.Scheme += "s"
	}
	if options, err = valkey.ParseURL(parsed.String()); err != nil {
		return options, errBadURL
	}
	for _, value := range switches {
		if on, err := strconv.ParseBool(value); err != nil || on != (options.TLSConfig != nil) {
			return options, errors.New("redislimit: the URL's ssl or tls must be true or false, and agree with its scheme")
		}
	}
	options.Sentinel.Username, options.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
	return options, nil
}

func isTrue(text string) bool {
	on, _ := strconv.ParseBool(text)
	return on
}

// Open returns a [Client] that has yet to connect. Each of adjust may change the options.
func Open(rawURL string, timeout time.Duration, adjust []func(*valkey.ClientOption)) (*Dialer, error) {
	options, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	options.PipelineMultiplex = -1 // One connection to each node carries all that Redis can serve.
	options.DisableCache = true    // an ACL may deny CLIENT TRACKING
	options.DisableRetry = true    // the circuit breaker decides when to try again
	options.AlwaysPipelining = true
	if options.Dialer.Timeout == 0 {
		options.Dialer.Timeout = max(dialTimeout, connectTimeouts*timeout)
	}
	options.ClusterOption.ShardsRefreshInterval = topologyInterval
	if options.TLSConfig != nil && options.Sentinel.MasterSet != "" {
		options.TLSConfig.ServerName = "" // each server is checked against the name that it is dialled by
	}
	options.Sentinel.Dialer, options.Sentinel.TLSConfig = options.Dialer, options.TLSConfig
	options.Sentinel.TopologyRefreshInterval = topologyInterval
	for _, change := range adjust {
		change(&options)
	}
	if options.ConnLifetime != 0 {
		return nil, errors.New("redislimit: ConnLifetime must be 0: with it the client sends a charge twice")
	}
	sockets := &sockets{dial: dialFuncOf(&options), open: map[*socket]struct{}{}}
	options.DialCtxFn = sockets.dialAndTrack
	return &Dialer{options: options, sockets: sockets}, nil
}

// dialFuncOf returns how valkey-go would dial with these options.
func dialFuncOf(options *valkey.ClientOption) dialFunc {
	if options.DialCtxFn != nil {
		return options.DialCtxFn
	}
	custom := options.DialFn // It is deprecated, but a user may still set it.
	return func(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
		switch {
		case custom != nil:
			return custom(addr, dialer, config)
		case config != nil:
			return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", addr)
		default:
			return dialer.DialContext(ctx, "tcp", addr)
		}
	}
}

// Dialer is a [Client] that makes its own valkey-go client. That reconnects by itself once it is made.
type Dialer struct {
	Valkey
	options valkey.ClientOption
	sockets *sockets

	mu     sync.Mutex // held while dialling
	closed bool
}

// Connect implements [Client].
func (d *Dialer) Connect(ctx context.Context) ([]string, error) {
	if err := d.dial(ctx); err != nil {
		return nil, err
	}
	return d.Valkey.Connect(ctx)
}

func (d *Dialer) dial(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return ErrClosed
	}
	if d.Client != nil {
		return nil
	}
	client, err := valkey.NewClient(d.options)
	if err == nil {
		d.Client = client
		return nil
	}
	if client != nil {
		go client.Close()
	}
	if valkey.IsValkeyNil(err) {
		return ReplyError(fmt.Sprintf("Sentinel knows no master set %q", d.options.Sentinel.MasterSet))
	}
	return ExplainHandshake(ctx, markReply(err), d.dialSocket)
}

func (d *Dialer) dialSocket(ctx context.Context) (net.Conn, error) {
	o := &d.options
	if len(o.InitAddress) == 0 {
		return nil, valkey.ErrNoAddr
	}
	return d.sockets.dial(ctx, o.InitAddress[0], &o.Dialer, o.TLSConfig)
}

// Close closes the client's connections.
func (d *Dialer) Close() {
	finished, finish := context.WithTimeout(context.Background(), closeTimeout)
	go func() {
		defer finish()
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.closed = true; d.Client != nil {
			d.Client.Close()
		}
	}()
	<-finished.Done()
}
