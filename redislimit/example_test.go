package redislimit_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit"
)

func Example() {
	limiter, err := redislimit.Open(os.Getenv("REDIS_URL"), "api", sluice.TokenBucket{Limit: 100, Per: time.Second, Burst: 200})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = limiter.Close() }()

	decision, err := limiter.Take(context.Background(), "customer-42", 1)
	fmt.Println(decision.Allowed, decision.Remaining, err)
}

func ExampleOpenRegistry() {
	ruleFor := func(_ context.Context, key string) (sluice.Rule, error) {
		if strings.HasPrefix(key, "pro-") {
			return sluice.All{sluice.PerSecond(100, 200), sluice.FixedWindow{Limit: 1_000_000, Per: 24 * time.Hour}}, nil
		}
		return sluice.PerSecond(1, 10), nil
	}
	registry, err := redislimit.OpenRegistry(os.Getenv("REDIS_URL"), "plans", ruleFor)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = registry.Close() }()

	decision, err := registry.Take(context.Background(), "free-7", 1)
	fmt.Println(decision.Allowed, decision.Remaining, err)
}
