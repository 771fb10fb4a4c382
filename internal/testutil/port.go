package testutil

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// FreePort picks below the ephemeral range, where no outgoing connection can take the port before
// the server starts or while it is down.
func FreePort(t TB) string {
	t.Helper()
	for range 100 {
		port := strconv.Itoa(10000 + rand.IntN(20000))
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil && l.Close() == nil {
			return port
		}
	}
	t.Fatalf("found no free port")
	return ""
}
