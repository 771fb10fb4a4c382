// Hello is the README's program: the smallest server with a limit.
package main

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

func main() {
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Hello") })
	limit := ratelimit.PerIP(5, time.Minute) // 5 requests a minute for each client address
	log.Fatal(http.ListenAndServe("localhost:8080", limit(hello)))
}
