// Package httplimit limits the requests that an HTTP server accepts, and paces those that a client sends.
//
// With no options, [Middleware] gives each client address its own quota and trusts no header, so
// it is safe on the open internet. Behind a proxy, add [WithTrustedProxies].
package httplimit

import (
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/addrkey"
	"github.com/sluice/sluice/internal/admit"
)

// Middleware limits requests by store. It answers a refused request with 429 and Retry-After, and a store's
// error with 503. Under a LeakyBucket, a request waits for its Delay before the handler runs.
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
		if l.Admit(w, r) {
			next.ServeHTTP(w, r)
		}
	})
}

// Admit reports whether to serve r. If not, it has answered r. It is for use inside a handler, and
// for routers whose middleware is not an [http.Handler].
func (l *Limiter) Admit(w http.ResponseWriter, r *http.Request) bool {
	client, limited := l.guard.Client(r, addrkey.Parse(r.RemoteAddr))
	if !limited {
		return true
	}
	var decision sluice.Decision
	switch l.guard.Admit(r.Context(), r, client, &decision) {
	case admit.Allowed:
		l.report(w.Header(), &decision)
		return true
	case admit.Bypassed:
		return true
	case admit.Refused:
		l.answerRefusal(w, r, &decision)
	case admit.Failed, admit.Ended:
		// The client may still be connected when the context ends, and writing nothing would send it a 200.
		unavailable(w, r)
	}
	return false
}

var refusalBody = []byte(http.StatusText(http.StatusTooManyRequests) + "\n")

func (l *Limiter) answerRefusal(w http.ResponseWriter, r *http.Request, decision *sluice.Decision) {
	header := w.Header()
	l.report(header, decision)
	values := []string{"text/plain; charset=utf-8", ""} // one allocation for both headers
	if decision.RetryAfter != sluice.Never {
		values[1] = strconv.FormatInt(max(admit.RoundUp(decision.RetryAfter, time.Second), 1), 10)
		header["Retry-After"] = values[1:]
	}
	if l.config.refuse != nil {
		l.config.refuse(w, r, *decision)
		return
	}
	// Under overload this is the hot path, and http.Error would double its cost.
	header["Content-Type"] = values[:1:1]
	delete(header, "Content-Length")
	w.WriteHeader(http.StatusTooManyRequests)
	_, _ = w.Write(refusalBody) // fails only if the client has disconnected
}

func unavailable(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
}
