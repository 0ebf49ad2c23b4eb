package accesslog

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// The names under which JSON logs and tables keep each field, the likeliest first, as [normalName] writes them.
var (
	timeNames = []string{
		"ts", "timestamp", "msec", "timeiso8601", "timelocal", "datetime", "time", "startutc", "starttime", "eventtime",
		"createdat", "epoch", "unixtime", "date", "when", "at", "t",
	}
	addressNames = []string{
		"requestremoteip", "requestremoteaddr", "remoteaddr", "remoteip", "remoteaddress", "clientip", "requestclientip",
		"clientaddr", "clientaddress", "ip", "ipaddress", "address", "addr", "sourceip", "srcip", "cip", "remotehost", "clienthost",
	}
	// With no address, a file's client is the one field with any of these names.
	clientNames    = []string{"key", "client", "clientid", "user", "userid", "username", "apikey", "account", "accountid", "tenant", "customer"}
	forwardedNames = []string{"requestheadersxforwardedfor", "httpxforwardedfor", "xforwardedfor", "forwardedfor", "xff", "forwarded"}
)

// normalName removes case, punctuation and a unit in brackets, so that variants of a name compare equal.
func normalName(name string) string {
	if open := strings.IndexAny(name, "(["); open > 0 {
		name = name[:open]
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// columns says where each field of a record is, among a file's named fields. Absent is -1.
type columns struct{ time, key, forwarded int }

// names is a file's field names. Nested JSON fields are joined with dots.
type names []string

func (n names) String() string {
	const most = 20
	quoted := make([]string, 0, most+1)
	for _, name := range n[:min(len(n), most)] {
		quoted = append(quoted, quote([]byte(name)))
	}
	if len(n) > most {
		quoted = append(quoted, "...")
	}
	return strings.Join(quoted, ", ")
}

// find returns the field with the earliest of the wanted names, or -1.
func (n names) find(wanted ...string) int {
	best, bestRank := -1, len(wanted)
	for i, name := range n {
		if rank := slices.Index(wanted, normalName(name)); rank >= 0 && rank < bestRank {
			best, bestRank = i, rank
		}
	}
	return best
}

// named returns the field that the user named, by its exact spelling if that is there.
func (n names) named(name string) int {
	if i := slices.Index(n, name); i >= 0 {
		return i
	}
	return n.find(normalName(name))
}

func (n names) findTime(opts *Options) int {
	if opts.TimeField != "" {
		return n.named(opts.TimeField)
	}
	if i := n.find(timeNames...); i >= 0 {
		return i
	}
	return slices.IndexFunc(n, func(name string) bool { // such as timestamp_ms
		name = normalName(name)
		return strings.Contains(name, "timestamp") || slices.Contains([]string{"timeutc", "timems", "tsms", "epochms"}, name)
	})
}

func (n names) findClient() int {
	if i := n.find(addressNames...); i >= 0 {
		return i
	}
	found := n.find(clientNames...)
	if found >= 0 && slices.Delete(slices.Clone(n), found, found+1).find(clientNames...) >= 0 {
		return -1 // two candidates: the user must choose
	}
	return found
}

// columns finds the fields that opts needs. Its error lists the file's fields.
func (n names) columns(opts *Options) (columns, error) {
	c := columns{time: n.findTime(opts), key: -1, forwarded: -1}
	switch opts.Key.Source {
	case ByAddress:
		c.key = n.findClient()
	case ByForwarded:
		c.key, c.forwarded = n.findClient(), n.find(forwardedNames...)
	case ByField:
		c.key = n.named(opts.Key.Field)
	case Global:
	}
	switch {
	case c.time < 0 && opts.TimeField != "":
		return c, fmt.Errorf("no field is named %q: there are %v", opts.TimeField, n)
	case c.time < 0:
		return c, fmt.Errorf("cannot tell which field is the time: name one of %v with --time-field", n)
	case c.key < 0 && opts.Key.Source == ByField:
		return c, fmt.Errorf("no field is named %q: there are %v", opts.Key.Field, n)
	case c.key < 0 && c.forwarded < 0 && opts.Key.Source != Global:
		return c, fmt.Errorf("cannot tell which field is the client: name one of %v with --key", n)
	}
	return c, nil
}
