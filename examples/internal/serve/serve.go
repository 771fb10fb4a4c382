// Package serve is the start-up code of the example servers.
package serve

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// App is an example server.
type App struct {
	Handler http.Handler
	// CurlFlags and Path make a request that is refused by the time it has been sent Repeats times.
	CurlFlags, Path string
	Repeats         int64
	// Flush, if set, is called after the last request has ended.
	Flush func(context.Context) error
}

// Main parses the flags, and serves what build returns until the process is interrupted.
func Main(build func() (App, error)) {
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	flag.Parse()
	log.SetFlags(0)
	app, err := build()
	if err == nil {
		err = app.run(context.Background(), *addr)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (a App) run(ctx context.Context, addr string) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	url := urlOf(listener.Addr().(*net.TCPAddr))
	fmt.Printf("Listening on %s. To see a 429:\n  curl -i \"%s%s?n=[1-%d]\"", url, url, a.Path, a.Repeats)
	if a.CurlFlags != "" {
		fmt.Print(" ", a.CurlFlags)
	}
	fmt.Println()

	server := &http.Server{Handler: a.Handler, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	stop() // A second interrupt ends the process without waiting for open requests.
	if err := server.Shutdown(context.Background()); err != nil || a.Flush == nil {
		return err
	}
	grace, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return a.Flush(grace)
}

func urlOf(addr *net.TCPAddr) string {
	if addr.IP.IsUnspecified() {
		return fmt.Sprintf("http://localhost:%d", addr.Port)
	}
	return "http://" + addr.String()
}
