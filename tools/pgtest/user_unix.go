//go:build unix

package pgtest

// This file chooses the user that the server runs as, and the signal that stops it, on Unix.

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// PostgreSQL refuses to run as root, so there it runs as nobody.
const nobody = 65534

// crash makes the server and its child processes exit at once, with no checkpoint.
const crash = syscall.SIGQUIT

func unprivileged() *syscall.SysProcAttr {
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
}

// giveAway makes the server's user the owner of dir and of all that is in it.
func giveAway(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	})
}
