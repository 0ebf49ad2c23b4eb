package sliding_test

import (
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice/sliding"
)

func Example() {
	start := time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC) // in a program, time.Now()
	window, err := sliding.NewWindow(100, time.Minute, 60, start)
	if err != nil {
		log.Fatal(err)
	}

	state := make([]sliding.Word, window.Words())
	fmt.Println(sliding.Allow(window, state, 0, 70))
	fmt.Println(sliding.Take(window, state, 30*time.Second, 70))
	fmt.Println(sliding.Take(window, state, 61*time.Second, 70))
	// Output:
	// true
	// false 30 31s
	// true 30 0s
}
