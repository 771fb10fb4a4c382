package samplelog

// This file says how each kind of visitor behaves.

import (
	"container/heap"
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"time"
)

type visit struct {
	*site
	at      time.Time
	address netip.Addr
}

// send plans a request after a pause. Both times are means.
func (v *visit) send(pause, takes time.Duration, method, target string, status int) {
	v.at = v.at.Add(v.about(pause))
	took := takes/2 + v.about(takes/2)
	heap.Push(&v.requests, request{v.at.Add(took), took, v.address, method, target, status})
}

func (v *visit) get(pause, takes time.Duration, format string) {
	v.send(pause, takes, http.MethodGet, fmt.Sprintf(format, v.random.IntN(5000)), http.StatusOK)
}

func (v *visit) logIn(pause time.Duration, status int) {
	v.send(pause, 120*time.Millisecond, http.MethodPost, "/login", status)
}

func (v *visit) browse() {
	if v.random.IntN(3) == 0 {
		for v.random.IntN(6) == 0 {
			v.logIn(8*time.Second, http.StatusUnauthorized)
		}
		v.logIn(8*time.Second, http.StatusOK)
	}
	pace := time.Second + v.about(8*time.Second)
	for range int(math.Exp(2.6+0.9*v.random.NormFloat64())) + 1 {
		if v.random.IntN(5) == 0 {
			v.get(pace, 90*time.Millisecond, "/api/search?q=%d")
		} else {
			v.get(pace, 25*time.Millisecond, "/api/items/%d")
		}
	}
}

func (v *visit) fetchReports() {
	for range 10 + v.random.IntN(60) {
		v.get(1500*time.Millisecond, 2*time.Second, "/api/reports/%d")
	}
}

func (v *visit) scrape() {
	for range 2000 + v.random.IntN(3000) {
		v.get(350*time.Millisecond, 25*time.Millisecond, "/api/items/%d")
	}
}

func (v *visit) guessPasswords() {
	for range 100 + v.random.IntN(600) {
		v.logIn(2*time.Second, http.StatusUnauthorized)
	}
}
