// Command samplelog prints a made-up access log, to try the command ratelimit on.
package main

import (
	"flag"
	"log"
	"os"

	"github.com/ratelimit/ratelimit/internal/samplelog"
)

func main() {
	var o samplelog.Options
	flag.IntVar(&o.Lines, "lines", 280_000, "how many lines to print")
	flag.Float64Var(&o.Visits, "visits", 500, "how many visits begin in an hour")
	flag.BoolVar(&o.Caddy, "caddy", false, "print Caddy's JSON instead of the combined format")
	flag.Parse()
	if !(o.Visits > 0) {
		log.Fatal("-visits must be more than 0")
	}
	if err := samplelog.Write(os.Stdout, o); err != nil {
		log.Fatal(err)
	}
}
