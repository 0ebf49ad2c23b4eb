package sluice_test

import (
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice"
)

func ExampleParseRule() {
	fmt.Println(sluice.ParseRule("Token Bucket 10 per second, burst 20; fixed-window 1k/day"))
	fmt.Println(sluice.ParseRule("sliding-log 5/fortnight"))
	// Output:
	// token-bucket 10/s burst=20; fixed-window 1000/day <nil>
	// <nil> sluice: invalid rule: expected a unit of time (ns, us, ms, s, m, h, day or week), found "fortnight"
}

func ExampleParseRate() {
	fmt.Println(sluice.ParseRate("0.5/s"))
	fmt.Println(sluice.ParseRate("10MiB per minute"))
	// Output:
	// 1 2s <nil>
	// 10485760 1m0s <nil>
}

func ExamplePerSecond() {
	fmt.Println(sluice.PerSecond(100, 200))
	fmt.Println(sluice.PerSecond(1.0/3, 1))
	// Output:
	// token-bucket 100/s burst=200
	// token-bucket 1/3s burst=1
}

func ExampleRuleValue() {
	var config struct {
		Logins sluice.RuleValue `json:"logins"`
	}
	if err := json.Unmarshal([]byte(`{"logins": "sliding-log 5 per 15 minutes"}`), &config); err != nil {
		panic(err)
	}
	fmt.Println(config.Logins.Rule())
	// Output: sliding-log 5/15m
}
