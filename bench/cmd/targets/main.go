// Command targets prints whether a raw benchmark file meets each speed target.
package main

import (
	"log"
	"os"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
	"github.com/sluice/sluice/cmd/bench/internal/targets"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: targets FILE")
	}
	run, err := raw.Read(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if err := targets.Print(os.Stdout, targets.Of(run)); err != nil {
		log.Fatal(err)
	}
}
