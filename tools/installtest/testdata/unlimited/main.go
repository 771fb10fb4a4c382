// Command unlimited is ../limited without the library. The difference in size is what the library adds.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})
	go http.Serve(listener, mux)
	for range 3 {
		response, err := http.Get("http://" + listener.Addr().String())
		if err != nil {
			log.Fatal(err)
		}
		response.Body.Close()
		fmt.Print(response.StatusCode, " ")
	}
}
