package conn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
)

// The three classes of error.
var (
	ErrUnavailable = errors.New("redislimit: Redis is unavailable")
	ErrClosed      = errors.New("redislimit: the limiter is closed")

	// errPermanent lasts until somebody changes something. If the failure policy hid a wrong password,
	// the limit would never be enforced.
	errPermanent = errors.New("redislimit: the call failed")
)

// These come with ErrUnavailable.
var (
	// ErrInDoubt is for a call that was sent and not answered, and [Pending.Outcome] may tell more. Without it,
	// the call is known not to have run.
	ErrInDoubt = errors.New("redislimit: the call may have run")

	// ErrOverloaded is for a call that waited too long behind others, which Redis was answering. It begins
	// no outage.
	ErrOverloaded = fmt.Errorf("%w: it has more calls than it can answer in time", ErrUnavailable)
)

// inDoubt adds ErrInDoubt to an error, and nothing to its text.
type inDoubt struct{ error }

func (e inDoubt) Unwrap() []error { return []error{e.error, ErrInDoubt} }

// transientReply matches the replies of a server that may recover by itself. Redis 6.2 puts them inside
// a script error's text. Those in words are from Redis, Envoy's proxy, Upstash and Dragonfly.
var transientReply = regexp.MustCompile(
	`(^|[ -])(LOADING|BUSY|READONLY|OOM|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK) |max number of clients` +
		`|no upstream host|upstream failure|max concurrent connections exceeded|max requests limit exceeded|Out of memory`)

// ReplyError is an error that the server sent, or that is as final as one.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }

// RedisError marks the error as a reply, as go-redis marks its own.
func (ReplyError) RedisError() {}

func isReply(err error) bool {
	var reply interface{ RedisError() }
	return errors.As(err, &reply)
}

func hasCode(err error, code string) bool {
	return err != nil && strings.Contains(err.Error(), code+" ")
}

// classify gives a client's error its class. Only the text is kept: a wrapped context error would pass
// for the caller's own, and a server's reply may hold a password.
func classify(err error) error {
	// A server that does not know a command, such as AUTH, repeats its arguments.
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	network, _ := errors.AsType[*net.OpError](err)
	unavailable := fmt.Errorf("%w: %s", ErrUnavailable, text)
	switch {
	case untrusted || isReply(err) && !transientReply.MatchString(text):
		return fmt.Errorf("%w: %s", errPermanent, text)
	case network != nil && network.Op == "dial", isReply(err) && !strings.Contains(text, "upstream failure"):
		return unavailable
	}
	return inDoubt{unavailable}
}

// notSent returns the error of one call as that of others, which were not sent because of it.
func notSent(err error) error {
	if doubt, ok := errors.AsType[inDoubt](err); ok {
		return doubt.error
	}
	return err
}
