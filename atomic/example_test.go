package atomic_test

import (
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice/atomic"
)

// One meter serves every connection, and each keeps its own 8 bytes.
func Example() {
	type connection struct {
		name  string
		pings atomic.Word
	}
	bucket, err := atomic.NewTokenBucket(1, time.Second, 2)
	if err != nil {
		log.Fatal(err)
	}

	conn := &connection{name: "a"}
	var now time.Duration // in a program, time.Since(start)
	for range 3 {
		fmt.Println(conn.name, bucket.Allow(&conn.pings, now, 1))
	}
	fmt.Println(bucket.Take(&conn.pings, now+400*time.Millisecond, 1))
	// Output:
	// a true
	// a true
	// a false
	// false 0 600ms
}
