package redislimit

import (
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// Match these with [errors.Is].
var (
	// ErrUnavailable is wrapped by the cause of every outage: Redis cannot be reached, does not answer
	// in time, or cannot take writes for now.
	ErrUnavailable = errors.New("redislimit: Redis is unavailable")

	// ErrClosed is returned by every call after Close.
	ErrClosed = errors.New("redislimit: the limiter is closed")

	errFault = errors.New("redislimit: the call failed")
)

// passingReply matches the replies of a server that may serve again with no change of ours. Redis 6.2
// puts them inside a script error's text.
var passingReply = regexp.MustCompile(
	`(^|[ -])(LOADING|BUSY|READONLY|OOM|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK) |max number of clients`)

// isFault reports whether an error of the client's will last until somebody changes something.
// Hiding a wrong password behind the failure policy would leave the limit unenforced for good.
func isFault(err error) bool {
	if refusal, ok := errors.AsType[*valkey.ValkeyError](err); ok {
		return !passingReply.MatchString(refusal.Error())
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || errors.Is(err, valkey.ErrNoCache)
}

// classify turns an error of the client's into an outage or a fault. It keeps only the text: a context
// error inside would pass for the caller's own, and a server's reply may hold a password.
func classify(err error) error {
	if err == nil || errors.Is(err, ErrUnavailable) || errors.Is(err, ErrClosed) || errors.Is(err, errFault) {
		return err
	}
	// A server that does not know a command, such as AUTH, repeats its arguments.
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	if isFault(err) {
		return fmt.Errorf("%w: %s", errFault, text)
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, text)
}
