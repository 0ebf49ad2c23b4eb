package sluice_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"strings"
	"time"

	"github.com/sluice/sluice"
)

func Example() {
	limiter := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 10, Per: time.Minute, Burst: 2}))
	fmt.Println(limiter.Allow(), limiter.Allow())

	if d := limiter.Take(1); !d.Allowed {
		fmt.Println("retry in", d.RetryAfter.Round(time.Second))
	}
	// Output:
	// true true
	// retry in 6s
}

func ExampleLimiter_Wait() {
	limiter := sluice.Must(sluice.New(sluice.LeakyBucket{Limit: 1000, Per: time.Second}))
	for job := range 3 {
		if err := limiter.Wait(context.Background()); err != nil {
			log.Fatal(err)
		}
		fmt.Println("job", job) // a millisecond after the last
	}
	// Output:
	// job 0
	// job 1
	// job 2
}

func ExampleLimiter_Reserve() {
	limiter := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 1, Per: time.Minute}))
	book := func(patience time.Duration) (delay time.Duration, ok bool) {
		r := limiter.Reserve(1)
		if !r.OK() || r.Delay() > patience {
			r.Cancel()
			return 0, false
		}
		return r.Delay(), true
	}

	for _, patience := range []time.Duration{0, time.Second, time.Hour, time.Hour} {
		delay, ok := book(patience)
		fmt.Println(delay.Round(time.Minute), ok)
	}
	// Output:
	// 0s true
	// 0s false
	// 1m0s true
	// 2m0s true
}

// Charge records work that has already been done, even if that puts a bucket in debt.
func ExampleLimiter_Charge() {
	limiter := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 10, Per: time.Minute}))
	limiter.Charge(29)
	fmt.Println("retry in", limiter.Take(1).RetryAfter.Round(time.Minute))
	// Output: retry in 2m0s
}

func ExampleLimiter_SetRule() {
	limiter := sluice.Must(sluice.New(sluice.SlidingLog{Limit: 10, Per: time.Hour}))
	limiter.AllowN(8)
	if err := limiter.SetRule(sluice.SlidingLog{Limit: 100, Per: time.Hour}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Peek(1).Remaining)
	// Output: 92
}

func ExampleAll() {
	limiter := sluice.Must(sluice.New(sluice.All{
		sluice.TokenBucket{Limit: 10, Per: time.Second},
		sluice.SlidingWindow{Limit: 3, Per: time.Hour},
	}))
	d := limiter.Take(2)
	fmt.Println(d.Allowed, d.Remaining, d.Rule)
	// Output: true 1 sliding-window 3/h
}

func ExampleTakeAll() {
	firms := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingLog{Limit: 10, Per: time.Minute})))
	users := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingLog{Limit: 1, Per: time.Minute})))
	for _, user := range []string{"first", "first", "second"} {
		d, err := sluice.TakeAll(context.Background(),
			sluice.Claim{Store: firms, Key: "firm", N: 1},
			sluice.Claim{Store: users, Key: user, N: 1})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(user, d.Allowed)
	}
	// Output:
	// first true
	// first false
	// second true
}

func ExampleNewReader() {
	ctx, source := context.Background(), strings.NewReader(strings.Repeat("x", 200_000))

	limiter := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 10 << 20, Per: time.Second, Burst: 64 << 10}))
	copied, err := io.Copy(io.Discard, sluice.NewReader(ctx, source, limiter))
	fmt.Println(copied, err)
	// Output: 200000 <nil>
}

func ExampleWithClock() {
	now := time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)
	limiter := sluice.Must(sluice.New(sluice.FixedWindow{Limit: 1, Per: 24 * time.Hour},
		sluice.WithClock(func() time.Time { return now })))

	fmt.Println(limiter.Allow(), limiter.Allow())
	now = now.Add(24 * time.Hour)
	fmt.Println(limiter.Allow())
	// Output:
	// true false
	// true
}
