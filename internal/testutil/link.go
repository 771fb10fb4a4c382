package testutil

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// This file is a network link that a test can slow down or break.

// Link is a TCP proxy on loopback that stands for the network between one process and a server.
// It starts healthy, and ends with its test. Its methods are safe for concurrent use.
type Link struct {
	Addr string

	t              TB
	target, marker string
	running        sync.WaitGroup

	mu          sync.Mutex
	connections map[*connection]struct{}
	faults      faults
}

// faults is what is wrong with a link. The zero value is a healthy one.
type faults struct {
	isCut, isBlackHole bool
	roundTrip          time.Duration
	shouldLose         func() bool
}

// connection joins one of the client's connections to one of the server's.
type connection struct {
	client, server net.Conn
	// isMarked is set while the client's last request has the marker.
	isMarked atomic.Bool
	// isSilent is set once bytes have gone into a black hole. Nothing may follow such a gap.
	isSilent atomic.Bool
}

// packet is what one read has returned, and when it arrives at the other end.
type packet struct {
	data    []byte
	arrival time.Time
}

// NewLink returns a link to a server of any kind. The requests whose replies it can lose are those with
// the marker in them, which is in lower case.
func NewLink(t TB, target, marker string) *Link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	l := &Link{Addr: listener.Addr().String(), t: t, target: target, marker: marker, connections: map[*connection]struct{}{}}
	l.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.connect(client)
		}
	})
	t.Cleanup(func() {
		listener.Close()
		l.Cut()
		l.running.Wait()
	})
	return l
}

// Delay makes each round trip take that much longer, half of it in each direction.
func (l *Link) Delay(roundTrip time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.roundTrip = roundTrip
}

// Cut closes every connection. Until Restore, new ones are closed as soon as they are made.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.isCut = true
	for c := range l.connections {
		c.close()
	}
	clear(l.connections)
}

// BlackHole drops all bytes until Restore, and closes nothing. A connection that has lost bytes stays
// silent for good, as it does when a firewall has forgotten it: neither end hears that the other has closed.
func (l *Link) BlackHole() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.isBlackHole = true
}

// LoseReplies calls shouldLose whenever the server replies to a request with the marker. If it returns
// true, the connection is closed in place of the reply. It may call the link's methods.
func (l *Link) LoseReplies(shouldLose func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.shouldLose = shouldLose
}

// Reconnect ends a cut or a black hole, and keeps the delay and the loss of replies.
func (l *Link) Reconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults.isCut, l.faults.isBlackHole = false, false
}

// Restore ends every fault.
func (l *Link) Restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = faults{}
}

func (l *Link) currentFaults() faults {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.faults
}

func (l *Link) connect(client net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.faults.isCut {
		client.Close()
		return
	}
	server, err := net.Dial("tcp", l.target)
	if err != nil {
		client.Close()
		return
	}
	c := &connection{client: client, server: server}
	l.connections[c] = struct{}{}
	l.carry(c, client, server, func(data []byte) bool { return c.passRequest(data, l.marker) })
	l.carry(c, server, client, func(data []byte) bool { return c.passReply(data, l.currentFaults().shouldLose) })
}

// carry copies one direction of c, and closes c when the source ends or pass returns false.
// One goroutine reads and another writes, so that the delays of packets overlap.
func (l *Link) carry(c *connection, from, to net.Conn, pass func([]byte) bool) {
	packets := make(chan packet, 256)
	l.running.Go(func() {
		defer close(packets)
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil || !pass(buffer[:n]) {
				return
			}
			faults := l.currentFaults()
			if faults.isBlackHole {
				c.isSilent.Store(true)
			}
			if !c.isSilent.Load() {
				packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(faults.roundTrip / 2)}
			}
		}
	})
	l.running.Go(func() {
		for p := range packets {
			time.Sleep(time.Until(p.arrival))
			if _, err := to.Write(p.data); err != nil {
				c.close()
			}
		}
		if c.isSilent.Load() {
			from.Close()
			return
		}
		c.close()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.connections, c)
	})
}

func (c *connection) passRequest(data []byte, marker string) bool {
	if bytes.Contains(bytes.ToLower(data), []byte(marker)) {
		c.isMarked.Store(true)
	}
	return true
}

func (c *connection) passReply(data []byte, shouldLose func() bool) bool {
	hasRun := c.isMarked.Swap(false) && !bytes.HasPrefix(data, []byte("-NOSCRIPT"))
	return !hasRun || shouldLose == nil || !shouldLose()
}

func (c *connection) close() {
	c.client.Close()
	c.server.Close()
}
