package servetest

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Request is a GET, or with a Form a POST.
type Request struct {
	URL, Form string
	Header    http.Header
	Client    *http.Client // nil: http.DefaultClient
}

// Response has been read and closed.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Send marks t as failed if there is no response. Any goroutine may call it.
func (r Request) Send(t *testing.T) Response {
	t.Helper()
	response, err := r.send()
	assert.NoError(t, err)
	return response
}

func (r Request) send() (Response, error) {
	method := http.MethodGet
	if r.Form != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, r.URL, strings.NewReader(r.Form))
	if err != nil {
		return Response{}, err
	}
	maps.Copy(request.Header, r.Header)
	if r.Form != "" {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	response, err := cmp.Or(r.Client, http.DefaultClient).Do(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Response{response.StatusCode, response.Header, string(body)}, err
}

// Tally counts responses by status.
type Tally map[int]int

// Repeat sends r n times in turn.
func (r Request) Repeat(t *testing.T, n int) Tally {
	t.Helper()
	return InParallel(t, 1, n, r)
}

// InParallel has callers goroutines for each request, which each send it n times.
func InParallel(t *testing.T, callers, n int, requests ...Request) Tally {
	t.Helper()
	tally := Tally{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, r := range slices.Repeat(requests, callers) {
		wg.Go(func() {
			for range n {
				status := r.Send(t).Status
				mu.Lock()
				tally[status]++
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	return tally
}
