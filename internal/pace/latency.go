package pace

// This file tracks how long a server takes to answer.

import "time"

// maxNetworkTime is the most latency that is put down to the network, and not to the server's work.
const maxNetworkTime = time.Second

// latency is the range of the times that recent requests took to be served.
type latency struct {
	slow, fast time.Duration
	samples    int
}

func (l *latency) observe(d time.Duration) {
	if l.samples == 0 {
		l.fast = d
	}
	l.slow = max(d, l.slow-l.slow/32)
	l.fast = min(d, l.fast+l.fast/32+time.Microsecond)
	l.samples = min(l.samples+1, manySamples)
}

const fewSamples, manySamples = 4, 16

// networkNoise is by how much the latency of any network varies.
const networkNoise = 25 * time.Millisecond

// isPredictable reports whether requests can be taken to arrive at the intervals that they were sent
// at. Short latencies that vary widely may be the network's doing, and then they do not.
func (l *latency) isPredictable() bool {
	return l.slow > maxNetworkTime ||
		l.samples >= fewSamples && 4*l.slow <= 5*l.fast ||
		l.samples >= manySamples && l.slow <= 4*l.fast+networkNoise
}

// isRegular reports whether a few answers have taken roughly the same time.
func (l *latency) isRegular() bool {
	return l.samples >= fewSamples && l.slow <= 3*l.fast || l.isPredictable()
}

// queue detects a server that holds each request until those before it have drained, as a leaky bucket
// does. Its resets count from the end of that wait, so only its latency shows the rate.
type queue struct {
	// One unit takes longer than unitAbove to drain, and less than unitBelow.
	unitAbove, unitBelow time.Duration
	fastest              time.Duration
	agreed               int8 // how many answers fit, or -1 if one did not
}

// With queueSign answers that fit, a queue is likely. After queueProof, one that does not fit is ignored.
const queueSign, queueProof = 3, 8

// observe takes in the latency of a request that found so many units ahead of it.
func (q *queue) observe(latency time.Duration, ahead int64) {
	if q.fastest == 0 {
		q.fastest, q.unitBelow = latency+1, farFuture
	}
	q.fastest = min(q.fastest, latency+1)
	if ahead < 2 || q.agreed < 0 {
		return
	}
	waited := latency - q.fastest
	above := max(q.unitAbove, (waited-networkNoise)/time.Duration(ahead))
	below := min(q.unitBelow, (waited+networkNoise)/time.Duration(ahead-1))
	switch {
	case above <= below:
		q.unitAbove, q.unitBelow = above, below
		if above > 0 {
			q.agreed = min(q.agreed+1, queueProof)
		}
	case q.agreed < queueProof:
		q.agreed = -1
	}
}

// unit returns how long a unit takes to drain, or 0 if there is no sign of a queue.
func (q *queue) unit() time.Duration {
	if q.agreed < queueSign {
		return 0
	}
	return q.unitAbove
}
