package script

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"
	"unsafe"
)

// The script's arguments and its reply are packed binary, little-endian, with numbers as doubles:
// Lua reads and writes that in one call, and exactly.
//
//	ARGV[1]  the rule, as a stored value begins
//	ARGV[2]  verb u8, now; then for each bucket: cost (2), room (2), parts in a microsecond; then n,
//	         patience, doublings, charged at, the rule's age
//	reply    granted u8, now, lag; then for each member, after the call: a bucket's debt (2) or a
//	         window's used units and time until it is idle, and then the wait that the request met
//
// A take that the fast path grants is answered with the stored value, which saves packing a reply.
const (
	formatVersion = 1

	requestSize     = 1 + 6*8
	operandsSize    = 5 * 8
	bucketValueSize = 59
	replyPrefixSize = 1 + 2*8
	memberReplySize = 3 * 8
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
	Unbook // Undo, but for a bucket all or nothing: nothing if another charge has followed
)

// Request is one call of the script.
type Request struct {
	Verb      Verb
	NoDelay   bool  // a LeakyBucket refuses what it would otherwise admit with a Delay
	Doublings uint8 // how many times the script may double the charge, for a lease
	N         int64
	Patience  time.Duration // the longest wait with which a take is still charged, as a booking
	Undoes    Reply         // the reply to the charge that Undo or Unbook takes back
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

// Args returns the script's arguments. now is on the local clock. A unixMicro of 0 has the script read the
// server's clock.
func (r *Rule) Args(req *Request, now time.Duration, unixMicro int64) [2]string {
	verb := req.Verb
	if verb == Take && req.Doublings == 0 && req.Patience == 0 && r.IsBucket() {
		verb = fastTake
	}
	var chargedAt int64
	if req.Undoes != "" {
		chargedAt = req.Undoes.number(1)
	}
	b := appendNumbers(append(make([]byte, 0, requestSize+operandsSize*r.stored), byte(verb)), unixMicro)
	for i := range r.members {
		if m := &r.members[i]; m.Kind.Bucket {
			cost := m.cost(req.N)
			room := m.room(req, cost)
			if req.Undoes != "" {
				room = req.Undoes.debt(m)
			}
			b = appendNumbers(b, cost.whole, cost.part, room.whole, room.part, m.parts())
		}
	}
	b = appendNumbers(b, min(req.N, MaxNumber), req.Patience.Microseconds(), int64(req.Doublings), chargedAt, (now - r.since).Microseconds())
	return [2]string{r.encoded, unsafe.String(&b[0], len(b))} // b is never written again
}

// room returns the largest debt with which a bucket lets the request pass with no wait.
func (m *member) room(req *Request, cost span) span {
	if m.Kind.Delays && (req.NoDelay || req.Verb == Charge) {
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
		now, debt := text[bucketValueSize-24:bucketValueSize-16], text[bucketValueSize-16:]
		return Reply("\x01" + now + zero + debt + zero), nil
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

// lag returns the microseconds for which the key's time stands still, after the clock stepped back.
func (r Reply) lag() int64 { return r.number(9) }

func (r Reply) field(m *member, field int) int64 {
	return r.number(replyPrefixSize + m.index*memberReplySize + field*8)
}

func (r Reply) debt(m *member) span       { return span{r.field(m, 0), r.field(m, 1)} }
func (r Reply) used(m *member) int64      { return r.field(m, 0) }
func (r Reply) untilIdle(m *member) int64 { return r.field(m, 1) }
func (r Reply) wait(m *member) int64      { return r.field(m, 2) }
