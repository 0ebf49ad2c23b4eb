package sluice_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/sluice/sluice"
)

func ExampleKeyed_eachAddress() {
	clients := sluice.Must(sluice.NewKeyed[netip.Prefix](sluice.TokenBucket{Limit: 1, Per: time.Minute}))
	allow := func(address netip.Addr) bool {
		address, bits := address.Unmap(), 32
		if address.Is6() {
			bits = 64 // one customer has a whole /64
		}
		network, err := address.Prefix(bits)
		return err == nil && clients.Allow(network)
	}

	for _, address := range []string{"192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1", "2001:db8::2"} {
		fmt.Println(address, allow(netip.MustParseAddr(address)))
	}
	// Output:
	// 192.0.2.1 true
	// ::ffff:192.0.2.1 false
	// 2001:db8::1 true
	// 2001:db8::2 false
}

func ExampleRegistry_eachPlan() {
	ctx, database := context.Background(), map[string]string{"key-1": "free"}
	plans := sluice.Must(sluice.NewRegistry(func(_ context.Context, apiKey string) (sluice.Rule, error) {
		switch database[apiKey] {
		case "free":
			return sluice.SlidingWindow{Limit: 100, Per: time.Hour}, nil
		case "paid":
			return sluice.SlidingWindow{Limit: 5000, Per: time.Hour}, nil
		}
		return sluice.Blocked{}, nil // unlike an error, this is remembered
	}))
	take := func(apiKey string) {
		d, err := plans.Take(ctx, apiKey, 1)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Allowed, d.Remaining)
	}

	take("key-1")
	database["key-1"] = "paid"
	plans.Refresh("key-1")
	take("key-1")
	take("unknown")
	// Output:
	// true 99
	// true 4998
	// false 0
}

func ExampleTakeWithReceipt_failedLogins() {
	failures := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingLog{Limit: 2, Per: 15 * time.Minute})))
	login := func(ctx context.Context, account string, passwordIsRight func() bool) (string, error) {
		d, attempt, err := sluice.TakeWithReceipt(ctx, failures, account, 1)
		if err != nil || !d.Allowed {
			return "locked", err
		}
		if !passwordIsRight() {
			return "wrong", nil
		}
		return "welcome", attempt.Settle(ctx, 0)
	}

	for _, right := range []bool{true, false, true, false, true} {
		fmt.Println(sluice.Must(login(context.Background(), "account", func() bool { return right })))
	}
	// Output:
	// welcome
	// wrong
	// welcome
	// wrong
	// locked
}

func ExampleTakeWithReceipt_llmTokens() {
	budget := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingWindow{Limit: 10_000, Per: 24 * time.Hour})))
	complete := func(ctx context.Context, customer string, estimate int64, generate func() (used int64)) (served bool, err error) {
		d, receipt, err := sluice.TakeWithReceipt(ctx, budget, customer, estimate)
		if err != nil || !d.Allowed {
			return false, err
		}
		return true, receipt.Settle(ctx, generate())
	}

	ctx := context.Background()
	for _, used := range []int64{300, 12_000, 300} {
		served := sluice.Must(complete(ctx, "customer", 1000, func() int64 { return used }))
		fmt.Println(served, sluice.Must(budget.Peek(ctx, "customer", 1)).Remaining)
	}
	// Output:
	// true 9700
	// true 0
	// false 0
}
