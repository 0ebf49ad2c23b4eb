// Package arrivals holds the times of requests, client by client, in 8 bytes a request.
package arrivals

import "time"

// Table is every client's requests. Clients are numbered from 0, and each has at least one request.
// Times are Unix nanoseconds, and none is negative.
type Table struct {
	times       []int64
	starts      []uint32 // client c's times are times[starts[c]:starts[c+1]]
	keys        keyList
	first, last int64
}

// OneClient returns the table of a single client, or of none if there are no times. They must be in order.
func OneClient(key string, times []int64) *Table {
	t := &Table{starts: []uint32{0}}
	if len(times) > 0 {
		t.add([]byte(key), times)
	}
	return t
}

// Requests returns the number of requests.
func (t *Table) Requests() int { return len(t.times) }

// Clients returns the number of clients.
func (t *Table) Clients() int { return len(t.starts) - 1 }

// Key returns a client's name.
func (t *Table) Key(client int) string { return string(t.keys.at(client)) }

// Times returns a client's requests, in order. The caller must not change them.
func (t *Table) Times(client int) []int64 { return t.times[t.starts[client]:t.starts[client+1]] }

// Span returns the times of the first and the last request.
func (t *Table) Span() (first, last int64) { return t.first, t.last }

// Resolution returns the largest unit of time, up to a day, of which every gap is a multiple.
func (t *Table) Resolution() time.Duration {
	units := []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second, time.Millisecond, time.Microsecond, 1}
	if t.first == t.last { // there is no gap to measure
		units = units[3:]
	}
	origin := t.first - t.first%int64(time.Second)
	for _, at := range t.times {
		gap := time.Duration(at - origin)
		if units[0] <= time.Second && gap%time.Second == 0 {
			continue // the usual case, and a division by a constant is cheap
		}
		for gap%units[0] != 0 {
			units = units[1:]
		}
		if len(units) == 1 {
			break
		}
	}
	return units[0]
}

// Join returns a table with the clients of all the tables, which together must hold at most MaxRequests.
func Join(tables ...*Table) *Table {
	all := &Table{starts: []uint32{0}}
	for _, t := range tables {
		for c := range t.Clients() {
			all.add(t.keys.at(c), append(all.times, t.Times(c)...))
		}
	}
	return all
}

// add adds a client. The slice grown is t.times with that client's times appended.
func (t *Table) add(key []byte, grown []int64) {
	first, last := grown[len(t.times)], grown[len(grown)-1]
	if len(t.times) > 0 {
		first, last = min(first, t.first), max(last, t.last)
	}
	t.times, t.first, t.last = grown, first, last
	t.starts = append(t.starts, uint32(len(grown))) //nolint:gosec // at most MaxRequests
	t.keys.add(key)
}
