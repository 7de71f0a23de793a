//go:build unix

package run

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// addSystemRoots reads files, since crypto/x509 can verify with the system's roots but not list them.
func (b *bundle) addSystemRoots() {
	for _, path := range []string{
		"/etc/ssl/certs/ca-certificates.crt",                // Debian, Alpine, Arch
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora, RHEL
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem", // SUSE
		"/etc/ssl/cert.pem",      // macOS, the BSDs
		"/etc/ssl/certs",
	} {
		if b.addPath(path) == nil {
			return
		}
	}
}

var passedSignals = []os.Signal{
	syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
}

// hasItAlready reports whether a signal is one that the terminal sends to its whole foreground
// group, while the program is in that group with us. Go does not tell who sent a signal.
func hasItAlready(program *os.Process, s os.Signal) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT {
		return false
	}
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(tty) }()
	foreground, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	ours, _ := unix.Getpgid(0)
	theirs, _ := unix.Getpgid(program.Pid)
	return err == nil && foreground == ours && foreground == theirs
}

// dieOf returns if the signal is one that Go would ignore or answer with a stack dump, or if this
// is a container's first process, which no signal of its own can end.
func dieOf(s syscall.Signal) {
	if os.Getpid() == 1 || s != syscall.SIGINT && s != syscall.SIGTERM && s != syscall.SIGHUP {
		return
	}
	signal.Reset(s)
	if syscall.Kill(os.Getpid(), s) == nil {
		time.Sleep(time.Second) // another thread may be the one to get it
	}
}
