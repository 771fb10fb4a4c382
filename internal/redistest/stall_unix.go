//go:build unix

package redistest

import "syscall"

// This file freezes a server with a signal.

// Stall freezes the server, with its connections open, until resume is called.
func (s *Server) Stall() (resume func()) {
	signal := func(sig syscall.Signal) {
		if err := s.cmd.Process.Signal(sig); err != nil {
			s.t.Fatalf("%v", err)
		}
	}
	signal(syscall.SIGSTOP)
	return func() { signal(syscall.SIGCONT) }
}
