package main

// This file shows how far a long run has got.

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// progressEvery is the time between updates. A shorter run shows no progress.
const progressEvery = 500 * time.Millisecond

// progress counts the bytes that have been read.
type progress struct {
	done  atomic.Int64
	total atomic.Int64 // 0 if it is not known
}

// Write counts p.
func (g *progress) Write(p []byte) (int, error) {
	g.done.Add(int64(len(p)))
	return len(p), nil
}

func (g *progress) watch(r io.Reader) io.Reader { return io.TeeReader(r, g) }

func (g *progress) String() string {
	done, total := g.done.Load(), g.total.Load()
	if total > 0 {
		return fmt.Sprintf("Reading: %d%%", 100*done/total)
	}
	return fmt.Sprintf("Reading: %d MB", done/1e6)
}

// show keeps one line of a terminal up to date, until stop clears it.
func (g *progress) show(terminal io.Writer) (stop func()) {
	const width = 24
	stopped := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		ticks := time.Tick(progressEvery)
		for hasShown := false; ; hasShown = true {
			select {
			case <-ticks:
				fmt.Fprintf(terminal, "\r%-*s", width, g)
			case <-stopped:
				if hasShown {
					fmt.Fprintf(terminal, "\r%*s\r", width, "")
				}
				return
			}
		}
	})
	return func() {
		close(stopped)
		showing.Wait()
	}
}
