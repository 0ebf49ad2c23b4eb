package bench

import (
	"github.com/RussellLuo/slidingwindow"
	juju "github.com/juju/ratelimit"
	uber "go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/baseline"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

// The loops in this file look alike on purpose. One loop shared through an interface, a closure or
// a type parameter would add an indirect call, which is a large part of the fastest rows' time.

type quota = baseline.Quota

// A limiter is one implementation of a single limit.
type limiter struct {
	name  string
	build func(quota) harness.Loop
}

func sluiceAllow(rule func(quota) sluice.Rule) func(quota) harness.Loop {
	return func(q quota) harness.Loop { return allowLoop(sluice.Must(sluice.New(rule(q)))) }
}

func sluiceTake(rule func(quota) sluice.Rule, opts ...sluice.Option) func(quota) harness.Loop {
	return func(q quota) harness.Loop { return takeLoop(sluice.Must(sluice.New(rule(q), opts...))) }
}

func allowLoop(l *sluice.Limiter) harness.Loop {
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func takeLoop(l *sluice.Limiter) harness.Loop {
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Take(1).Allowed)
		}
		return admitted
	}
}

func newRate(q quota) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(q.Rate()), int(q.Burst))
}

func newJuju(q quota) *juju.Bucket {
	return juju.NewBucketWithRate(q.Rate(), q.Burst)
}

func newUber(q quota) uber.Limiter {
	return uber.New(int(q.Limit), uber.Per(q.Per))
}

var timeRate = limiter{"x-time-rate", func(q quota) harness.Loop {
	l := newRate(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}}

var jujuBucket = limiter{"juju", func(q quota) harness.Loop {
	l := newJuju(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += int(l.TakeAvailable(1))
		}
		return admitted
	}
}}

// uberPacer can only block, so it has only rows that admit.
var uberPacer = limiter{"uber", func(q quota) harness.Loop {
	l := newUber(q)
	return func(_, n int) int {
		for range n {
			l.Take()
		}
		return n
	}
}}

var russellLuo = limiter{"russellluo", func(q quota) harness.Loop {
	l, _ := slidingwindow.NewLimiter(q.Per, q.Limit, func() (slidingwindow.Window, slidingwindow.StopFunc) {
		return slidingwindow.NewLocalWindow()
	})
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}}

func textbookTokenBucket(q quota) harness.Loop {
	l := baseline.NewTextbookTokenBucket(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func textbookLeakyBucket(q quota) harness.Loop {
	l := baseline.NewTextbookLeakyBucket(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func textbookFixedWindow(q quota) harness.Loop {
	l := baseline.NewTextbookFixedWindow(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func textbookSlidingWindow(q quota) harness.Loop {
	l := baseline.NewTextbookSlidingWindow(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func textbookSlidingLog(q quota) harness.Loop {
	l := baseline.NewTextbookSlidingLog(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func textbookWeightedWindow(q quota) harness.Loop {
	l := baseline.NewTextbookWeightedWindow(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func tunedTokenBucket(q quota) harness.Loop {
	l := baseline.NewTunedTokenBucket(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func tunedLeakyBucket(q quota) harness.Loop {
	l := baseline.NewTunedLeakyBucket(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func tunedFixedWindow(q quota) harness.Loop {
	l := baseline.NewTunedFixedWindow(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func tunedSlidingWindow(q quota) harness.Loop {
	l := baseline.NewTunedSlidingWindow(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func tunedSlidingLog(q quota) harness.Loop {
	l := baseline.NewTunedSlidingLog(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func tunedWeightedWindow(q quota) harness.Loop {
	l := baseline.NewTunedWeightedWindow(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func textbookAllOfThree(q quota) harness.Loop {
	l := baseline.NewTextbookAllOfThree(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}

func tunedAllOfThree(q quota) harness.Loop {
	l := baseline.NewTunedAllOfThree(q)
	return func(_, n int) (admitted int) {
		for range n {
			admitted += harness.One(l.Allow())
		}
		return admitted
	}
}
