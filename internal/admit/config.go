// Package admit holds what limiting an HTTP request and a gRPC call have in common: who the client
// is, which quotas it draws on, and what becomes of the request. R is the protocol's request.
package admit

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
)

// Limit is one quota that each request draws on.
type Limit[R any] struct {
	Store sluice.Store
	Key   Key[R]
	Cost  func(R) int64 // nil means the Config's
}

// Config is what the options of httplimit and grpclimit set. Start from [NewConfig].
type Config[R any] struct {
	Limits []Limit[R]
	Cost   func(R) int64 // nil means 1

	Grouping        addrkey.Grouping
	TrustedProxies  []netip.Prefix
	TrustUnixSocket bool
	Forwarded       func(R) []string // the request's X-Forwarded-For lines

	Exempt         []func(R) bool
	ExemptNetworks []netip.Prefix

	Headers  Headers
	Shadow   bool
	FailOpen bool

	OnDecision func(R, sluice.Decision)
	OnError    func(R, error)
	Logger     *slog.Logger // nil means slog's default at the time of logging
}

// NewConfig limits each address by store.
func NewConfig[R any](store sluice.Store) Config[R] {
	return Config[R]{
		Limits:   []Limit[R]{{Store: store, Key: ByAddress[R]}},
		Grouping: addrkey.Default(),
	}
}

func (c *Config[R]) validate() error {
	for i, limit := range c.Limits {
		if limit.Store == nil {
			return fmt.Errorf("limit %d has a nil Store", i+1)
		}
		if limit.Key == nil {
			return fmt.Errorf("limit %d has an empty Key, or one made from an empty name or a nil argument", i+1)
		}
	}
	for _, exempt := range c.Exempt {
		if exempt == nil {
			return errors.New("an exemption is a nil function")
		}
	}
	return c.Grouping.Validate()
}
