//go:build unix

package pgtest

import (
	"os"
	"syscall"
)

// PostgreSQL refuses to run as root, so there it runs as nobody.
const nobody = 65534

const crash = syscall.SIGQUIT

func unprivileged() *syscall.SysProcAttr {
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
}

func giveAway(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}
