package goredis_test

import (
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/goredis"
)

func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	limiter, err := goredis.New(client, "api", sluice.TokenBucket{Limit: 100, Per: time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
}
