package script

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
	"unsafe"
)

// The script's one argument is its requests, one after another, and it answers with a list of replies. Both are
// packed binary, little-endian, with numbers as doubles: Lua reads and writes that in one call, and exactly.
//
//	request   verb u8, has an old key u8, a new generation u32, now; then, each after its length as a u16,
//	          the rule as a stored value begins, and the operands
//	operands  for each bucket: cost (2), room (2), parts in a microsecond; then n, patience, charged at, the
//	          rule's age, the charge's generation u32, the members with default Slots u16, doublings u8, member u8
//	reply     granted u8, generation u32, now, lag; then for each member, after the call: a bucket's debt (2) or
//	          a window's used units and time until it is idle, the wait that the request met, and a window's
//	          time until one more unit fits
//
// A take that a bucket's fast path grants is answered with the stored value, which saves packing a reply.
const (
	formatVersion = 1

	headSize        = 18
	operandsSize    = 5 * 8
	bucketValueSize = 59
	replyPrefixSize = 1 + 4 + 2*8
	memberReplySize = 4 * 8

	// ErrorPrefix begins the reply to a request that failed, before the error's text.
	ErrorPrefix = "\xff"
)

// Verb is what a request asks of the script.
type Verb uint8

// The verbs, numbered as in lua/request.lua.
const (
	fastTake Verb = iota // Take, by lua/fastpath.lua
	Take
	Peek
	Charge
	Refund
	Undo
	Unbook     // Undo, but for a bucket all or nothing: nothing if another charge has followed
	LateCharge // of units that the fallback admitted, to one member, and never into debt
	lateRefund // that was asked for during an outage
	reset
	ping
	probe // a write that changes nothing
	countMachines
)

// Request is one call of the script.
type Request struct {
	Verb      Verb
	NoDelay   bool  // a LeakyBucket refuses what it would otherwise admit with a Delay
	Doublings uint8 // how many times the script may double the charge, for a lease
	member    uint8 // the one that a late charge is for
	N         int64
	Patience  time.Duration // the longest wait with which a take is still charged, as a booking

	// The charge that Undo or Unbook takes N units of: its reply, and all that it took.
	Undoes Reply
	Took   int64

	at int64 // when a late charge or refund was made, on the server's clock
}

// The requests that need no rule and no operand.
var (
	PingArg  = plainArg(ping, false, 0)
	ProbeArg = plainArg(probe, false, 0)
)

// ResetArg returns the request that deletes a key.
func ResetArg(hasOldKey bool) string { return plainArg(reset, hasOldKey, 0) }

// CountArg returns the request that counts this machine, given the period that last counted it, or 0.
// It takes two keys: that of the count, and the machine's own.
func CountArg(period int64) string { return plainArg(countMachines, true, period) }

// ParseCount reads the reply to a [CountArg].
func ParseCount(text string) (period, machines int64, ok bool) {
	if len(text) != 1+2*8 {
		return 0, 0, false
	}
	return Reply(text).number(1), Reply(text).number(9), true
}

func plainArg(verb Verb, hasOldKey bool, operand int64) string {
	return string(appendNumbers(appendHead(nil, verb, hasOldKey, 0, "", operandsSize), operand, 0, 0, 0, 0))
}

func appendHead(b []byte, verb Verb, hasOldKey bool, unixMicro int64, rule string, operands int) []byte {
	if b = append(b, byte(verb), 0); hasOldKey {
		b[1] = 1
	}
	b = appendNumbers(binary.LittleEndian.AppendUint32(b, rand.Uint32()), unixMicro) //nolint:gosec // It need only differ.
	b = append(binary.LittleEndian.AppendUint16(b, uint16(len(rule))), rule...)
	return binary.LittleEndian.AppendUint16(b, uint16(operands))
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(number)))
	}
	return b
}

// encode packs the members that Redis keeps. A valid rule has at most 16 members and 4,000 slots.
func (r *Rule) encode() string {
	b := []byte{formatVersion, byte(r.stored)}
	for _, m := range r.members {
		if !m.Kind.Stateless() {
			b = binary.LittleEndian.AppendUint16(append(b, m.Kind.Code), uint16(m.scale))
			b = appendNumbers(binary.LittleEndian.AppendUint16(b, uint16(m.Slots)), m.per, m.Limit, m.Capacity)
		}
	}
	return string(b)
}

// Arg returns a request as the script reads it. now is on the local clock. A unixMicro of 0 has the script
// read the server's clock.
func (r *Rule) Arg(req *Request, hasOldKey bool, now time.Duration, unixMicro int64) string {
	verb := req.Verb
	if verb == Take && req.Doublings == 0 && req.Patience == 0 && len(r.members) == 1 {
		verb = fastTake
	}
	size := operandsSize * (r.buckets + 1)
	b := appendHead(make([]byte, 0, headSize+len(r.encoded)+size), verb, hasOldKey, unixMicro, r.encoded, size)
	patience := req.Patience.Microseconds()
	for i := range r.members {
		if m := &r.members[i]; m.Kind.Bucket {
			cost := m.cost(req.N)
			room := m.room(req, cost)
			b = appendNumbers(b, cost.whole, cost.part, room.whole, room.part, m.parts())

			// A booking that saturated the debt would be charged less than its cancellation gives back.
			patience = min(patience, MaxNumber-m.full.whole-2)
		}
	}
	chargedAt, generation := req.at, "\x00\x00\x00\x00"
	if req.Undoes != "" {
		chargedAt, generation = req.Undoes.now(), string(req.Undoes[1:5])
	}
	b = appendNumbers(b, min(req.N, MaxNumber), patience, chargedAt, (now - r.since).Microseconds())
	b = append(binary.LittleEndian.AppendUint16(append(b, generation...), r.defaultSlots), req.Doublings, req.member)
	return unsafe.String(&b[0], len(b)) // b is never written again
}

// room returns the largest debt with which a bucket lets the request pass with no wait. For a verb that
// does not wait, it is the operand that kinds/bucket.lua describes.
func (m *member) room(req *Request, cost span) span {
	switch {
	case req.Verb == Undo && !m.Kind.Delays:
		return m.cost(req.Took)
	case req.Undoes != "":
		return req.Undoes.debt(m)
	case req.Verb == LateCharge:
		return m.full
	case m.Kind.Delays && (req.NoDelay || req.Verb == Charge):
		return span{}
	}
	return m.minus(m.full, cost)
}

// Reply is the script's answer.
type Reply string

// Parse checks that text is the script's reply under this rule.
func (r *Rule) Parse(text string) (Reply, error) {
	if len(text) == bucketValueSize && r.IsBucket() {
		const zero = "\x00\x00\x00\x00\x00\x00\x00\x00"
		generationAndNow, debt := text[bucketValueSize-28:bucketValueSize-16], text[bucketValueSize-16:]
		return Reply("\x01" + generationAndNow + zero + debt + zero + zero), nil
	}
	if len(text) != replyPrefixSize+r.stored*memberReplySize {
		return "", fmt.Errorf("redislimit: the reply is not the script's: %q", text)
	}
	return Reply(text), nil
}

// Granted reports whether the request passed. The empty Reply, of a call that failed, did not.
func (r Reply) Granted() bool { return r != "" && r[0] > 0 }

// Copies returns how many times over a granted request was charged: 1, unless it was doubled for a lease.
func (r Reply) Copies() int64 { return 1 << (r[0] - 1) }

func (r Reply) number(offset int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(r[offset : offset+8]))))
}

// now returns the time of the reply, in Unix microseconds on the server's clock.
func (r Reply) now() int64 { return r.number(5) }

// lag returns the microseconds for which the key's time stands still, after the clock stepped back.
func (r Reply) lag() int64 { return r.number(13) }

func (r Reply) field(m *member, field int) int64 {
	return r.number(replyPrefixSize + m.index*memberReplySize + field*8)
}

func (r Reply) debt(m *member) span       { return span{r.field(m, 0), r.field(m, 1)} }
func (r Reply) used(m *member) int64      { return r.field(m, 0) }
func (r Reply) untilIdle(m *member) int64 { return r.field(m, 1) }
func (r Reply) wait(m *member) int64      { return r.field(m, 2) }
func (r Reply) moreAfter(m *member) int64 { return r.field(m, 3) }
