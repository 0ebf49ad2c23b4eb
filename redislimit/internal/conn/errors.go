package conn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// The three classes of error. Only ErrUnavailable opens the circuit breaker.
var (
	ErrUnavailable = errors.New("redislimit: Redis is unavailable")
	ErrClosed      = errors.New("redislimit: the limiter is closed")

	// errPermanent lasts until somebody changes something. If the failure policy hid a wrong password,
	// the limit would never be enforced.
	errPermanent = errors.New("redislimit: the call failed")
)

// transientReply matches the replies of a server that may recover by itself. Redis 6.2 puts them inside
// a script error's text.
var transientReply = regexp.MustCompile(
	`(^|[ -])(LOADING|BUSY|READONLY|OOM|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK) |max number of clients`)

// classify gives a client's error its class. isReply says that the server sent it. Only the text is kept:
// a wrapped context error would pass for the caller's own, and a server's reply may hold a password.
func classify(err error, isReply bool) error {
	class := ErrUnavailable
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || isReply && !transientReply.MatchString(err.Error()) {
		class = errPermanent
	}
	// A server that does not know a command, such as AUTH, repeats its arguments.
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	return fmt.Errorf("%w: %s", class, text)
}
