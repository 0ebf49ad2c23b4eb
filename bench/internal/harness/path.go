package harness

import (
	"fmt"
	"math"
	"testing"
)

// A Path is what a row claims that the limiter does with its calls.
type Path string

// The paths.
const (
	Admit   Path = "admit"
	Refuse  Path = "refuse"
	Half    Path = "half" // about half of the calls are admitted
	Neither Path = ""     // the calls decide nothing, so there is no share to report
)

// AdmittedUnit is the unit of the share of calls admitted, from 0 to 1.
const AdmittedUnit = "admitted/op"

// maxOtherShare is the share of calls that may take the other path: a drained limiter still refills,
// and a leaky bucket refuses the second of two calls in the same nanosecond.
const maxOtherShare = 0.01

// maxOffHalf is how far the share admitted may be from one half, on the path Half.
const maxOffHalf = 0.1

func (p Path) fits(share float64) bool {
	switch p {
	case Admit:
		return share >= 1-maxOtherShare
	case Half:
		return math.Abs(share-0.5) <= maxOffHalf
	default:
		return share <= maxOtherShare
	}
}

// share returns the share admitted, and an error if the calls did not take the path.
func (p Path) share(admitted, calls int) (float64, error) {
	share := float64(admitted) / float64(calls)
	if p.fits(share) {
		return share, nil
	}
	return share, fmt.Errorf("claims path=%s, but %d of %d calls were admitted", p, admitted, calls)
}

// record adds the share admitted to a sample's metrics.
func (p Path) record(sample Sample, admitted int) (Sample, error) {
	if p == Neither {
		return sample, nil
	}
	share, err := p.share(admitted, sample.Calls)
	sample.Metrics[AdmittedUnit] = share
	return sample, err
}

// One counts an admitted call.
func One(admitted bool) int {
	if admitted {
		return 1
	}
	return 0
}

// ReportAdmitted reports the share of b.N calls admitted, and fails b unless they took the path.
func ReportAdmitted(b *testing.B, want Path, admitted int64) {
	b.Helper()
	share, err := want.share(int(admitted), b.N)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(share, AdmittedUnit)
}
