package redislimit

import (
	"encoding/binary"
	"math"
	"time"
)

// The script's arguments and its reply are packed binary, little-endian, with numbers as doubles:
// Lua reads and writes that in one call, and exactly.
//
//	ARGV[1]  the rule, as a stored value begins
//	ARGV[2]  verb u8, stamp u32, now; then for each bucket: cost (2), room (2), parts in a
//	         microsecond; then n, patience, doublings, charged at, the rule's age
//	ARGV[3]  only after two changes of rule: count u8; then for each earlier rule: how long before
//	         the present one it began, length u16, the rule
//	reply    granted u8, now, lag; then for each member, after the call: a bucket's debt (2) or a
//	         window's used units and time to drain, and then the wait that the request met
//
// A take that the short path grants is answered with the stored value, which saves packing a reply.
const (
	formatVersion = 1

	requestSize   = 5 + 6*8
	loneValueSize = 59
	operandsSize  = 5 * 8
	replyHeadSize = 1 + 2*8
	readingSize   = 3 * 8
)

// verb numbers what the script can do.
type verb uint8

const (
	verbTakeLone verb = iota // verbTake, by the script's short path
	verbTake
	verbPeek
	verbCharge
	verbRefund
	verbUndo
	verbUnbook // verbUndo, but for a bucket all or nothing: nothing if others have queued behind it
)

// request is one call of the script.
type request struct {
	verb verb
	n    int64

	// atOnce has a LeakyBucket count its Delay as a wait, and not pass the request on with it.
	atOnce bool

	// patience is the longest wait with which a take is still charged: the caller will sleep it out.
	patience time.Duration

	// doublings is how often a lease may double the charge.
	doublings uint8

	// undoes is the reply to the charge that is to be taken back.
	undoes reply
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(number)))
	}
	return b
}

//nolint:gosec // A valid rule has at most 16 members and 4,000 slots.
func encodeRule(members []member) string {
	b := []byte{formatVersion, 0}
	for i := range members {
		if m := &members[i]; m.kind != stateless {
			b[1]++
			b = binary.LittleEndian.AppendUint16(append(b, byte(m.kind)), uint16(m.scale))
			b = appendNumbers(binary.LittleEndian.AppendUint16(b, uint16(m.slots)), m.per, m.limit, m.capacity)
		}
	}
	return string(b)
}

//nolint:gosec // There are at most maxHistory rules, of under 500 bytes.
func encodeHistory(past []pastRule, since time.Duration) string {
	b := []byte{byte(len(past))}
	for _, rule := range past {
		b = appendNumbers(b, (since - rule.since).Microseconds())
		b = append(binary.LittleEndian.AppendUint16(b, uint16(len(rule.encoded))), rule.encoded...)
	}
	return string(b)
}

// encode packs the request. A unixMicro of 0 has the script read the server's clock.
func (r *request) encode(p *plan, now time.Duration, unixMicro int64) []byte {
	verb := r.verb
	if verb == verbTake && r.doublings == 0 && r.patience == 0 && p.loneBucket() != nil {
		verb = verbTakeLone
	}
	var chargedAt int64
	if r.undoes != "" {
		chargedAt = r.undoes.number(1)
	}
	b := append(make([]byte, 0, requestSize+operandsSize*len(p.members)), byte(verb))
	b = appendNumbers(binary.LittleEndian.AppendUint32(b, p.stamp), unixMicro)

	index := 0
	for i := range p.members {
		m := &p.members[i]
		if m.isBucket() {
			cost := m.cost(r.n)
			room := r.room(m, cost)
			if r.undoes != "" {
				room = r.undoes.debt(index)
			}
			b = appendNumbers(b, cost.whole, cost.part, room.whole, room.part, m.parts())
		}
		if m.kind != stateless {
			index++
		}
	}
	return appendNumbers(b, min(r.n, huge), r.patience.Microseconds(), int64(r.doublings), chargedAt, (now - p.since).Microseconds())
}

// room returns the most that a bucket may owe for the request to meet no wait.
func (r *request) room(m *member, cost span) span {
	if m.kind == leakyBucket && (r.atOnce || r.verb == verbCharge) {
		return span{}
	}
	return m.minus(m.full, cost)
}

// reply is the script's answer. It has a reading for each member that is kept in Redis.
type reply string

func (r reply) number(offset int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(r[offset : offset+8]))))
}

func (r reply) granted() bool { return r[0] > 0 }

// copies returns how many times over a granted request was charged.
func (r reply) copies() int64 { return 1 << (r[0] - 1) }

// lag returns the microseconds for which the key's time stands still, after the clock stepped back.
func (r reply) lag() int64 { return r.number(9) }

// withDebt returns a lone bucket's reply as if the bucket owed debt.
func (r reply) withDebt(debt span) reply {
	return r[:replyHeadSize] + reply(appendNumbers(nil, debt.whole, debt.part, r.wait(0)))
}

func (r reply) field(member, field int) int64 {
	return r.number(replyHeadSize + member*readingSize + field*8)
}

func (r reply) debt(member int) span     { return span{r.field(member, 0), r.field(member, 1)} }
func (r reply) used(member int) int64    { return r.field(member, 0) }
func (r reply) drained(member int) int64 { return r.field(member, 1) }
func (r reply) wait(member int) int64    { return r.field(member, 2) }

// parseReply reports whether text is a reply under the plan.
func parseReply(text string, p *plan) (reply, bool) {
	if len(text) == loneValueSize && p.loneBucket() != nil {
		const zero = "\x00\x00\x00\x00\x00\x00\x00\x00"
		now, debt := text[loneValueSize-24:loneValueSize-16], text[loneValueSize-16:]
		return reply("\x01" + now + zero + debt + zero), true
	}
	return reply(text), len(text) == replyHeadSize+int(p.encoded[1])*readingSize
}
