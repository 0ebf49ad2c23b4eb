package report

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

func TestGoSource(t *testing.T) {
	for text, want := range map[string]string{
		"token-bucket 100/m":             "sluice.TokenBucket{Limit: 100, Per: time.Minute}",
		"sliding-window 5/90s slots=60":  "sluice.SlidingWindow{Limit: 5, Per: 90 * time.Second, Slots: 60}",
		"fixed-window 1/day; unlimited":  "sluice.All{sluice.FixedWindow{Limit: 1, Per: 24 * time.Hour}, sluice.Unlimited{}}",
		"leaky-bucket 1/1.5s capacity=3": "sluice.LeakyBucket{Limit: 1, Per: 1500 * time.Millisecond, Capacity: 3}",
	} {
		assert.Equal(t, want, goSource(sluice.Must(sluice.ParseRule(text))))
	}
}

func TestPercentIsZeroOrHundredOnlyWhenExact(t *testing.T) {
	for part, want := range map[int]string{0: "0.0%", 1: "<0.1%", 12340: "12.3%", 99999: ">99.9%", 100000: "100.0%"} {
		assert.Equal(t, want, percent(part, 100000))
	}
}

func TestPrintable(t *testing.T) {
	assert.Equal(t, `C:\é "x" \x1b[2J\u202e\u009b\xff\n\t`, Printable("C:\\é \"x\" \x1b[2J\u202e\u009b\xff\n\t"))
}
