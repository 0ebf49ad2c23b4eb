package model

import "time"

// bucket is both buckets: a level that falls by one unit every interval. For a TokenBucket the
// level is the tokens that are missing.
type bucket struct {
	size     int64
	interval number
	queue    bool
	emptyAt  *number // nil until it is first charged
}

func (b bucket) capacity() int64 { return b.size }

// backlog is how long the level takes to fall to 0.
func (b bucket) backlog(t number) number {
	if b.emptyAt == nil {
		return zero
	}
	return b.emptyAt.sub(t).atLeast(zero)
}

func (b bucket) used(t number) number { return b.backlog(t).div(b.interval) }

func (b bucket) until(t number, level int64) time.Duration {
	return time.Duration(b.backlog(t).sub(integer(level).mul(b.interval)).roundedUp())
}

func (b bucket) holding(t, used number) meter {
	b.emptyAt = nil
	if zero.less(used) {
		b.emptyAt = new(t.add(used.mul(b.interval)))
	}
	return b
}

func (b bucket) charge(t number, n int64) meter { return b.holding(t, b.used(t).add(integer(n))) }
func (b bucket) refund(t number, n int64) meter { return b.lowered(t, integer(n)) }

// lowered leaves a bucket that is empty at t as it is: a racing caller may still decide at a slightly earlier time.
func (b bucket) lowered(t, units number) meter {
	if b.emptyAt != nil {
		b.emptyAt = new(b.emptyAt.sub(units.mul(b.interval).atMost(b.backlog(t))))
	}
	return b
}

func (b bucket) undo(t, at, skew number, units, n int64, after meter) meter {
	if !b.queue {
		held := integer(n).sub(t.sub(at.add(skew)).div(b.interval)).atLeast(zero)
		return b.lowered(t, held.atMost(integer(units)))
	}
	own, _ := after.(bucket)
	if behind := b.backlog(t).sub(own.backlog(t)); skew.atLeast(zero).less(behind) {
		return b
	}
	return b.lowered(t, integer(units).atMost(own.used(t)))
}

func (b bucket) whole(resolution time.Duration) bool {
	return b.interval.multipleOf(resolution) && (b.emptyAt == nil || b.emptyAt.multipleOf(resolution))
}

func (b bucket) equal(other meter) bool {
	o, _ := other.(bucket)
	if b.emptyAt == nil || o.emptyAt == nil {
		return b.emptyAt == o.emptyAt
	}
	return b.emptyAt.equal(*o.emptyAt)
}
