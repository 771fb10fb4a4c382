// Simulate replays reference cases on a fake clock and prints their results. It also draws one
// burst of traffic through all five algorithms.
package main

import (
	"flag"
	"log"
	"os"
)

const picturePath = "../docs/algorithms.svg"

func main() {
	path := flag.String("svg", picturePath, "the `file` to draw in; empty for none")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*path); err != nil {
		log.Fatal(err)
	}
}

func run(path string) error {
	if err := printResults(os.Stdout); err != nil || path == "" {
		return err
	}
	svg, err := drawPicture()
	if err != nil {
		return err
	}
	return os.WriteFile(path, svg, 0o644)
}
