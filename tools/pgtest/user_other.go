//go:build !unix

package pgtest

import "syscall"

const crash = syscall.SIGKILL

func unprivileged() *syscall.SysProcAttr { return nil }

func giveAway(string) error { return nil }
