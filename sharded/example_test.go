package sharded_test

import (
	"fmt"
	"hash/maphash"
	"log"
	"time"

	"github.com/sluice/sluice/atomic"
	"github.com/sluice/sluice/sharded"
)

// A table takes hashes, so a key can be bytes that are never made a string.
func Example() {
	bucket, err := atomic.NewTokenBucket(1, time.Hour, 1)
	if err != nil {
		log.Fatal(err)
	}
	table, err := sharded.NewTable(bucket, sharded.NewClock(nil), sharded.Config{MaxKeys: 100_000})
	if err != nil {
		log.Fatal(err)
	}

	seed := maphash.MakeSeed()
	for _, key := range [][]byte{[]byte("ann"), []byte("bob"), []byte("ann")} {
		fmt.Printf("%s %v\n", key, sharded.Allow(table, maphash.Bytes(seed, key), 1))
	}
	fmt.Println(table.Len(), "keys")
	// Output:
	// ann true
	// bob true
	// ann false
	// 2 keys
}
