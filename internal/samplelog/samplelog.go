// Package samplelog makes up the access log of a small site, for examples, tests and benchmarks. Its
// visitors come and go with the time of day. Among them are scrapers, and people who guess passwords.
//
// The log is the same each time. Its addresses are all in ranges that are reserved for tests.
package samplelog

import (
	"bufio"
	"container/heap"
	_ "embed"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/netip"
	"time"
)

// Policy is a policy file that suits the site.
//
//go:embed policy.yaml
var Policy string

var start = time.Date(2026, time.March, 2, 0, 0, 0, 0, time.UTC)

// Options say what log to write.
type Options struct {
	Lines int
	// Visits is how many visits begin in an hour, on average. One has about 25 requests.
	Visits float64
	// Caddy asks for Caddy's JSON. Otherwise it is the combined format, with the duration as field 10.
	Caddy bool
}

// request is a line of the log.
type request struct {
	end            time.Time
	took           time.Duration
	address        netip.Addr
	method, target string
	status         int
}

// Write writes the log. Like a server, it writes each request when that ends.
func Write(w io.Writer, o Options) error {
	out := bufio.NewWriterSize(w, 64<<10)
	s := site{random: rand.New(rand.NewPCG(1, 2)), now: start}
	for written := 0; written < o.Lines; {
		if len(s.requests) == 0 || s.requests[0].end.After(s.now) {
			s.beginVisit(o.Visits)
			continue
		}
		r := heap.Pop(&s.requests).(request)
		if err := r.write(out, o.Caddy); err != nil {
			return err
		}
		written++
	}
	return out.Flush()
}

func (r *request) write(w io.Writer, asCaddy bool) (err error) {
	const agent = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
	if asCaddy {
		_, err = fmt.Fprintf(w, `{"level":"info","ts":%.6f,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"%v",`+
			`"proto":"HTTP/2.0","method":%q,"host":"example.com","uri":%q,"headers":{"User-Agent":[%q]}},"duration":%.6f,"size":512,"status":%d}`+"\n",
			float64(r.end.UnixMicro())/1e6, r.address, r.method, r.target, agent, r.took.Seconds(), r.status)
		return err
	}
	_, err = fmt.Fprintf(w, `%v - - [%s] "%s %s HTTP/1.1" %d 512 "https://example.com/" "%s" %.3f`+"\n",
		r.address, r.end.Format("02/Jan/2006:15:04:05 -0700"), r.method, r.target, r.status, agent, r.took.Seconds())
	return err
}

// site holds the requests of the visits that have begun.
type site struct {
	random   *rand.Rand
	now      time.Time
	requests byEnd
}

// about returns a random length of time with the given mean.
func (s *site) about(mean time.Duration) time.Duration {
	return time.Duration(s.random.ExpFloat64() * float64(mean))
}

// beginVisit moves on to the next visit, and plans all its requests.
func (s *site) beginVisit(visitsInHour float64) {
	const busiestHour = 14
	load := 1 + 0.7*math.Cos(2*math.Pi*(s.now.Sub(start).Hours()-busiestHour)/24)
	s.now = s.now.Add(s.about(time.Duration(float64(time.Hour) / visitsInHour / load)))
	v := visit{site: s, at: s.now, address: s.newAddress()}
	switch kind := s.random.IntN(3000); {
	case kind < 2:
		v.scrape()
	case kind < 6:
		v.guessPasswords()
	case kind < 36:
		v.fetchReports()
	default:
		v.browse()
	}
}

// newAddress returns one in 198.18.0.0/15, or in a network of its own in 2001:db8::/32.
func (s *site) newAddress() netip.Addr {
	n := s.random.Uint32()
	if n%2 == 0 {
		return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, byte(n >> 8), byte(n >> 16), byte(n >> 24), 15: 1})
	}
	return netip.AddrFrom4([4]byte{198, 18 + byte(n>>8)%2, byte(n >> 16), byte(n >> 24)})
}

type byEnd []request

func (h byEnd) Len() int           { return len(h) }
func (h byEnd) Less(i, j int) bool { return h[i].end.Before(h[j].end) }
func (h byEnd) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byEnd) Push(r any)        { *h = append(*h, r.(request)) }

func (h *byEnd) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
