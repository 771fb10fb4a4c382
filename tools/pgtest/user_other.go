//go:build !unix

package pgtest

// This file is for systems other than Unix, where the server runs as the test's own user.

import "syscall"

const crash = syscall.SIGKILL

func unprivileged() *syscall.SysProcAttr { return nil }

func giveAway(string) error { return nil }
