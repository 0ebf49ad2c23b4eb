// Package admit is the part of httplimit and grpclimit that does not depend on the protocol. It finds the
// client, charges the limits, waits for any delay, and formats the quota headers. The type parameter R is
// the protocol's request.
package admit

import (
	"errors"
	"fmt"
	"log/slog"
	"net/textproto"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
)

// Limit is one store that each request is charged to.
type Limit[R any] struct {
	Store sluice.Store
	Key   Key[R]
	Cost  func(R) int64 // nil means Config.Cost
}

// Config holds the options of httplimit and grpclimit. An option only records its arguments here, and
// [Guard] acts on them. Start from [NewConfig].
type Config[R any] struct {
	Limits []Limit[R]
	Cost   func(R) int64 // nil means 1

	Grouping        addrkey.Grouping
	TrustedProxies  addrkey.Networks
	TrustUnixSocket bool
	ForwardedHeader string
	HeaderValues    func(request R, name string) []string // name is in net/http's canonical form

	Exempt         []func(R) bool
	ExemptNetworks addrkey.Networks

	MaxDelay      time.Duration
	ServerTimeout func(R) time.Duration // if set, a positive time after which the server drops the request
	BeforeDelay   func(R)               // if set, it is called before a request sleeps

	Headers  Headers
	Receipts bool
	Shadow   bool
	FailOpen bool

	OnDecision func(R, sluice.Decision)
	OnError    func(R, error)
	Logger     *slog.Logger // nil means slog's default at the time of logging
}

// defaultMaxDelay is under the 60 s after which common proxies and load balancers give up on a response.
const defaultMaxDelay = 30 * time.Second

// NewConfig returns the defaults, which give each client address its own quota in store.
func NewConfig[R any](store sluice.Store, headerValues func(R, string) []string) Config[R] {
	return Config[R]{
		Limits:          []Limit[R]{{Store: store, Key: ByAddress[R]}},
		Grouping:        addrkey.Default(),
		ForwardedHeader: "X-Forwarded-For",
		HeaderValues:    headerValues,
		MaxDelay:        defaultMaxDelay,
	}
}

// Apply calls each option that is not nil.
func Apply[C any, Option ~func(*C)](config *C, opts []Option) {
	for _, opt := range opts {
		if opt != nil {
			opt(config)
		}
	}
}

// normalize validates c, and puts its networks and its header name in the form that is compared.
func (c *Config[R]) normalize() (err error) {
	for i, limit := range c.Limits {
		if limit.Store == nil {
			return fmt.Errorf("limit %d has a nil Store", i+1)
		}
		if limit.Key == nil {
			return fmt.Errorf("limit %d has an empty Key, or one made from an empty name or a nil argument", i+1)
		}
	}
	if slices.ContainsFunc(c.Exempt, func(exempt func(R) bool) bool { return exempt == nil }) {
		return errors.New("an exemption is a nil function")
	}
	if c.MaxDelay < 0 {
		return fmt.Errorf("the longest delay is %v, want 0 or more", c.MaxDelay)
	}
	if c.TrustedProxies, err = addrkey.NewNetworks(c.TrustedProxies...); err != nil {
		return fmt.Errorf("trusted proxies: %w", err)
	}
	if c.ExemptNetworks, err = addrkey.NewNetworks(c.ExemptNetworks...); err != nil {
		return fmt.Errorf("exempt networks: %w", err)
	}
	c.ForwardedHeader = textproto.CanonicalMIMEHeaderKey(c.ForwardedHeader)
	return c.Grouping.Validate()
}
