// Command limited sends three requests to its own server, which allows two, and prints their statuses.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})
	go http.Serve(listener, ratelimit.PerIP(2, time.Hour)(mux))
	for range 3 {
		response, err := http.Get("http://" + listener.Addr().String())
		if err != nil {
			log.Fatal(err)
		}
		response.Body.Close()
		fmt.Print(response.StatusCode, " ")
	}
}
