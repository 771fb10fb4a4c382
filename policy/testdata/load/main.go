// Load loads the policy file that it is given. It prints its own peak memory, as Linux counts it, and
// the error.
package main

import (
	"fmt"
	"os"
	"regexp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policy"
)

func main() {
	_, refusal := policy.Load(os.Args[1], policy.Config{Caller: ratelimit.KeyByHeader("Caller")})
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		panic(err)
	}
	fmt.Printf("%s KiB, %v", regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1], refusal)
}
