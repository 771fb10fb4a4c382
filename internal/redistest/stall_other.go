//go:build !unix

package redistest

// This file stands in for stall_unix.go on other systems.

// Stall skips the test: only Unix can freeze a process.
func (s *Server) Stall() (resume func()) {
	s.t.Skipf("this system cannot freeze a process")
	return nil
}
