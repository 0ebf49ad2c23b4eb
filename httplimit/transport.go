package httplimit

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/sluice/sluice"
)

// Transport is an [http.RoundTripper] that waits until its Store allows each outgoing request,
// redirects included. The wait ends with the request's context.
type Transport struct {
	// Store paces the requests. It must be set.
	Store sluice.Store

	// Base sends them. Nil means [http.DefaultTransport].
	Base http.RoundTripper

	// Key says which requests share a quota. Nil means those to one host: its name in lower case,
	// with the port unless that is the scheme's default.
	Key func(*http.Request) string

	// Cost gives the units that a request takes. Nil means 1.
	Cost func(*http.Request) int64
}

// RoundTrip sends r when the Store allows. An error from the wait wraps that of WaitN.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := t.wait(r); err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // a RoundTripper must close the body even if it sends nothing
		}
		return nil, fmt.Errorf("httplimit: %w", err)
	}
	return t.base().RoundTrip(r)
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to Base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base()}).CloseIdleConnections()
}

func (t *Transport) base() http.RoundTripper { return cmp.Or(t.Base, http.DefaultTransport) }

func (t *Transport) wait(r *http.Request) error {
	if t.Store == nil {
		return errors.New("the Transport has a nil Store")
	}
	if r.URL == nil {
		return errors.New("the request has a nil URL")
	}
	key, cost := t.Key, int64(1)
	if key == nil {
		key = hostKey
	}
	if t.Cost != nil {
		cost = t.Cost(r)
	}
	return t.Store.WaitN(r.Context(), key(r), cost)
}

func hostKey(r *http.Request) string {
	host := strings.ToLower(strings.TrimSuffix(r.URL.Hostname(), "."))
	port, scheme := r.URL.Port(), r.URL.Scheme
	if port == "" || port == "80" && scheme == "http" || port == "443" && scheme == "https" {
		return host
	}
	return net.JoinHostPort(host, port)
}
