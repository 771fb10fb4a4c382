package soak

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// This file has the faults that a round can cause.

// strain is trouble that lasts for a whole round, and that must never cause an outage.
type strain struct{ busyCPUs, slowLink, lostReplies bool }

// fault is something that breaks in the middle of a round. It has been repaired when cause returns.
type fault struct {
	name  string
	cause func(*round)
	// firstStrain is the strain in the first round with this fault. Later ones are random.
	firstStrain strain
}

var faults = []fault{
	{"no fault", noFault, strain{busyCPUs: true, lostReplies: true}},
	{"a cut link", cutLinks, strain{}},
	{"a black hole", blackHole, strain{slowLink: true}},
	{"a crash of the store", crashStore, strain{}},
	{"a killed server", killServer, strain{}},
}

// applyStrain also repairs the server's link.
func (r *round) applyStrain(s *slot) {
	s.link.Restore()
	if r.strain.slowLink {
		s.link.Delay(r.store.timeout / 50)
	}
	if r.strain.lostReplies {
		var replies atomic.Int64 // Losses come far apart, since many in a row would be an outage.
		s.link.LoseReplies(func() bool { return replies.Add(1)%23 == 7 })
	}
}

// someServers returns one or more of the servers.
func (r *round) someServers() (some []*slot) {
	for _, i := range rand.Perm(fleetSize)[:1+rand.IntN(fleetSize)] {
		some = append(some, &r.servers[i])
	}
	return some
}

// outage calls breakIt, lets the victims run in the outage that follows, calls repair, and waits for their
// recovery. It is the only time at which they may decide without the store.
func (r *round) outage(victims []*slot, breakIt, repair func()) {
	start := time.Now()
	breakIt()
	for _, s := range victims {
		s.awaitOutage(true)
	}
	r.letRun()
	repair()
	for range 2 { // A timeout that was about to end at the repair may still do so.
		for _, s := range victims {
			s.awaitOutage(false)
		}
		time.Sleep(r.store.timeout / 8)
	}
	for _, s := range victims {
		s.awaitOutage(false)
		r.outages[s.process.Load()] = span{start.UnixNano(), time.Now().UnixNano()}
	}
}

func noFault(r *round) { r.letRun() }

// cutLinks closes the connections. The first repair does not last: the link is cut again when the store has
// run one of the next few batches, which is often a write-back.
func cutLinks(r *round) {
	victims := r.someServers()
	r.outage(victims, func() {
		for _, s := range victims {
			s.link.Cut()
		}
	}, func() {
		for _, s := range victims {
			var left atomic.Int64
			left.Store(1 + rand.Int64N(4))
			s.link.LoseReplies(func() bool {
				isLast := left.Add(-1) == 0
				if isLast {
					s.link.Cut()
				}
				return isLast
			})
			s.link.Reconnect()
		}
		time.Sleep(r.store.timeout + 400*time.Millisecond)
		for _, s := range victims {
			r.applyStrain(s)
		}
	})
}

func blackHole(r *round) {
	victims := r.someServers()
	r.outage(victims, func() {
		for _, s := range victims {
			s.link.BlackHole()
		}
	}, func() {
		for _, s := range victims {
			s.link.Cut() // Otherwise a try that began in the black hole would take another timeout.
			r.applyStrain(s)
		}
	})
}

func crashStore(r *round) {
	r.outage([]*slot{&r.servers[0], &r.servers[1], &r.servers[2]}, func() {
		r.witness.pause()
		r.store.crash()
	}, r.store.restart)
	r.witness.resume()
}

// killServer kills a server and starts another in its place. In the long soak it is sometimes in an outage,
// so that it dies with charges that it has not written back.
func killServer(r *round) {
	s := &r.servers[survivor+1+rand.IntN(fleetSize-1)]
	victim := s.process.Load()
	if *soakFor > 0 && rand.IntN(3) == 0 {
		r.outages[victim] = span{time.Now().UnixNano(), time.Now().Add(time.Hour).UnixNano()}
		s.link.Cut()
		s.awaitOutage(true)
		r.letRun()
	}
	victim.kill()
	r.applyStrain(s)
	r.start(s)
	s.awaitOutage(false)
	r.orphans[r.key(tight)] = time.Now()
}
