// Package httplimit limits the requests that an HTTP server accepts, and paces those that a client sends.
//
// With no options, [Middleware] gives each client address its own quota and trusts no header, so
// it is safe on the open internet. Behind a proxy, add [WithTrustedProxies].
package httplimit

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
	"github.com/sluice/sluice/internal/admit"
)

// Middleware limits requests by store. It answers a refused request with 429 and Retry-After, and a store's
// error with 503. Under a LeakyBucket, a request waits for its Delay before the handler runs, for up to
// 30 seconds (see [WithMaxDelay]).
//
// If store or an option is invalid, Middleware logs why and answers every request 503.
// Use [New] to get that error at start-up.
func Middleware(store sluice.Store, opts ...Option) func(http.Handler) http.Handler {
	limiter, err := New(store, opts...)
	if err != nil {
		slog.Error("sluice: every request will be answered 503", "error", err)
		return func(http.Handler) http.Handler { return http.HandlerFunc(unavailable) }
	}
	return limiter.Wrap
}

// Limiter implements [Middleware]. It is safe for concurrent use.
type Limiter struct {
	guard  *admit.Guard[*http.Request]
	config config
}

// New returns a Limiter, or an error if store or an option is invalid.
func New(store sluice.Store, opts ...Option) (*Limiter, error) {
	c := config{Config: admit.NewConfig(store, func(r *http.Request, name string) []string { return r.Header[name] })}
	c.Headers = admit.Headers(AllHeaders)
	c.ServerTimeout, c.BeforeDelay = serverTimeout, readAhead
	admit.Apply(&c, opts)
	guard, err := admit.New(c.Config)
	if err != nil {
		return nil, fmt.Errorf("httplimit: %w", err)
	}
	return &Limiter{guard: guard, config: c}, nil
}

// Wrap returns a handler that passes admitted requests to next, with the same ResponseWriter.
func (l *Limiter) Wrap(next http.Handler) http.Handler {
	mux, _ := next.(*http.ServeMux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if mux != nil && l.config.byRoute {
			r.Pattern = patternIn(mux, r) // as the mux itself does, but only after the limiter has run
		}
		if admitted := l.admit(w, r); admitted != nil {
			next.ServeHTTP(w, admitted)
		}
	})
}

// Admit reports whether to serve r. If not, it has answered r. It is for use inside a handler, and
// for routers whose middleware is not an [http.Handler]. Under [WithReceipts] it replaces the context of r.
func (l *Limiter) Admit(w http.ResponseWriter, r *http.Request) bool {
	admitted := l.admit(w, r)
	if admitted != nil && admitted != r {
		*r = *admitted
	}
	return admitted != nil
}

// admit returns the request to serve, or nil if it has answered r.
func (l *Limiter) admit(w http.ResponseWriter, r *http.Request) *http.Request {
	var verdict admit.Verdict
	if client, limited := l.guard.Client(r, addrkey.Parse(r.RemoteAddr)); limited {
		switch l.guard.Admit(r.Context(), r, client, &verdict) {
		case admit.Allowed:
			verdict.Quota.Report(w.Header())
		case admit.Bypassed:
		case admit.Refused:
			l.answerRefusal(w, r, &verdict)
			return nil
		case admit.Failed, admit.Ended:
			// The client may still be connected when the context ends, and writing nothing would send it a 200.
			unavailable(w, r)
			return nil
		}
	}
	if l.config.Receipts {
		return r.WithContext(l.guard.WithReceipts(r.Context(), verdict.Receipts))
	}
	return r
}

// Receipts returns the receipts of the request that ctx belongs to, so that a handler can settle what the
// request really cost. There is one for each limit of each middleware that has [WithReceipts]: the outermost
// middleware first, and in each its first store and then those of [WithLimit]. If the request was not
// charged, as when it is exempt, they are zero, and settling them does nothing.
func Receipts(ctx context.Context) []sluice.Receipt { return admit.Receipts(ctx) }
