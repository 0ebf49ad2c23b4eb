package targets

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
)

// coreCounts are the numbers of cores that the targets are set for.
var coreCounts = [2]int{1, 2}

// bounds are the least multiples of another implementation's speed, for each of coreCounts. 0 is no target.
type bounds [2]float64

// A work is one kind of work: where it is measured, and how much faster than others Sluice should do it.
type work struct {
	name, workload string
	clock          string // "" for the default clock
	impl           string // "" for "sluice"
	peer           string // "" for the fastest
	peerWorkload   string // where the peer is measured, if not in workload
	added          bool   // what counts is the time added to that of the control with no limiter
	minor          bool   // left out of the summary

	overPeer, overMutex bounds
}

const (
	fewKeys  = "Keyed/keys=1000/key=ipv4/dist=uniform"
	manyKeys = "Keyed/keys=1000000/key=ipv4/dist=uniform"
	registry = "sluice-registry"
)

// Other targets bound these as a multiple of a time.
var (
	logWork  = work{name: "Allow, exact: sliding-log", workload: allow("sliding-log", "exact")}
	newWork  = work{name: "New, and its first call", workload: "SurveyBuild/store=limiter/rule=token-bucket"}
	waitWork = work{name: "Wait that need not sleep", workload: "Wait", peer: "x-time-rate", overPeer: bounds{4}, minor: true}
)

func allow(rule, path string) string { return "Allow/rule=" + rule + "/path=" + path }

func works() []work {
	return slices.Concat(oneLimiterWorks(), []work{
		{name: "Added to a service's call, hot", workload: "Service/limit=one", added: true, overPeer: bounds{0, 2}, overMutex: bounds{0, 1}},
		{name: "Added to a service's call, exact", workload: "Service/limit=one", added: true, impl: "sluice-exact"},
		{name: "Keyed.Allow, 1,000 keys", workload: fewKeys, overPeer: bounds{4, 3}},
		{name: "Keyed.Allow, 1,000,000 keys", workload: manyKeys, overPeer: bounds{3.5, 5}},
		{name: "Keyed.Allow, new keys", workload: "NewKeys/keys=50000/key=ipv4", overPeer: bounds{1.5, 2}},
		{name: "Registry.Take, 1,000 keys", workload: fewKeys, impl: registry, peer: "sethvargo", overPeer: bounds{2.5, 2.5}},
		{name: "Registry.Take, 1,000,000 keys", workload: manyKeys, impl: registry, peer: "sethvargo", overPeer: bounds{2.5, 2.5}},
		newWork,
		waitWork,
		{name: "Added to an HTTP handler", workload: "HTTP/via=handler/client=ipv4/path=admit", added: true, overPeer: bounds{2, 2}},
	}, redisWorks())
}

func oneLimiterWorks() []work {
	const bucket, manySlots = "token-bucket", "sliding-window-250-slots"
	var hot, portable, refusing []work
	for _, rule := range []string{bucket, "fixed-window", "sliding-window", manySlots, "weighted-window", "all-of-three"} {
		w := work{name: "Allow, hot: " + rule, workload: allow(rule, "hot"), overPeer: bounds{8, 12}, overMutex: bounds{1.5, 4}, minor: rule == manySlots}
		hot = append(hot, w)
		w.name, w.clock, w.minor = "Allow, hot, portable: "+rule, raw.PortableClock, rule != bucket
		portable = append(portable, w)
	}
	for _, rule := range []string{bucket, "leaky-bucket", "fixed-window", "sliding-window", manySlots, "weighted-window", "all-of-three"} {
		refusing = append(refusing, work{name: "Allow, refusing: " + rule, workload: allow(rule, "refuse"), overPeer: bounds{4, 8}, minor: rule != bucket})
	}
	return slices.Concat(hot, portable, []work{
		{name: "Allow, exact: token-bucket", workload: allow(bucket, "exact"), overPeer: bounds{4, 3}},
		{name: "Allow, exact, portable: token-bucket", workload: allow(bucket, "exact"), clock: raw.PortableClock},
		{name: "Allow, exact: leaky-bucket", workload: allow("leaky-bucket", "exact"), overPeer: bounds{4, 3}},
		logWork,
		{name: "Allow, exact: all-of-three", workload: allow("all-of-three", "hot"), impl: "sluice-exact"},
		{name: "Allow, half refused: token-bucket", workload: allow(bucket, "half"), overPeer: bounds{4, 3}},
	}, refusing)
}

func redisWorks() []work {
	crowd := func(rule string) string { return "Redis/rule=" + rule + "/callers=64/keys=1000/path=admit" }
	all := []work{
		{name: "Redis, a lone caller", workload: "Redis/rule=token-bucket/callers=1/keys=1000/path=admit", overPeer: bounds{1}},
		{name: "Redis, 64 callers: token-bucket", workload: crowd("token-bucket"), overPeer: bounds{0, 3.5}},
	}
	// The peer has only a bucket.
	for _, rule := range []string{"fixed-window", "sliding-window", "weighted-window", "sliding-log"} {
		all = append(all, work{
			name: "Redis, 64 callers: " + rule, workload: crowd(rule), peerWorkload: crowd("token-bucket"),
			overPeer: bounds{0, 2}, minor: rule != "sliding-window",
		})
	}
	return append(all, work{
		name: "Redis with leases, one hot key", workload: "Redis/rule=token-bucket/callers=64/keys=1/path=admit",
		impl: "sluice-leases", overPeer: bounds{0, 300},
	})
}

// A timing is one implementation's time on a work. It is NaN if it was not measured.
type timing struct {
	impl            string
	ns, least, most float64 // the median, and for an added time its interval
	unclear         bool    // an added time that the noise could explain
}

// A rival is another implementation's timing, with Sluice's speed as a multiple of its speed.
type rival struct {
	timing
	speedup     float64
	withinNoise bool // either time is unclear, and speedup is only the least that the samples allow
}

type measurement struct {
	ours        timing
	peer, mutex rival
}

func (w work) measure(run *raw.Run, cores int) measurement {
	clock := cmp.Or(w.clock, raw.DefaultClock)
	own, peers := run.On(clock, w.workload, cores), run.On(clock, cmp.Or(w.peerWorkload, w.workload), cores)
	ours := w.time(own, cmp.Or(w.impl, "sluice"))
	mutex := "mutex-tuned"
	if slices.Contains(own.Impls, "mutex-sharded") { // the tuned mutex, for each key
		mutex = "mutex-sharded"
	}
	return measurement{
		ours:  ours,
		peer:  ours.against(w.time(peers, cmp.Or(w.peer, peers.Least(raw.Time, raw.Peer)))),
		mutex: ours.against(w.time(own, mutex)),
	}
}

func (w work) time(in *raw.Workload, impl string) timing {
	if !w.added {
		return timing{impl: impl, ns: in.Median(impl, raw.Time)}
	}
	added, isClear := in.Added(impl)
	return timing{impl, added.Center, added.Lo, added.Hi, !isClear && !math.IsNaN(added.Center)}
}

func (t timing) against(other timing) rival {
	r := rival{timing: other, speedup: other.ns / t.ns}
	if math.IsNaN(t.ns+other.ns) || !t.unclear && !other.unclear {
		return r
	}
	r.speedup, r.withinNoise = 0, true
	if other.least > 0 && t.most > 0 {
		r.speedup = other.least / t.most
	}
	return r
}
