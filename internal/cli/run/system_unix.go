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

var forwardedSignals = []os.Signal{
	syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
}

// terminalDelivered reports whether the terminal has already sent this signal to the program. Go does not tell who sent
// a signal, so it assumes so for Ctrl-C and Ctrl-\ while both processes are in the foreground process group.
func terminalDelivered(program *os.Process, s os.Signal) bool {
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

// raise kills this process with the signal. It returns if Go would ignore the signal or dump its stacks.
// It also returns in a container's first process, which cannot kill itself with a signal.
func raise(s syscall.Signal) {
	if os.Getpid() == 1 || s != syscall.SIGINT && s != syscall.SIGTERM && s != syscall.SIGHUP {
		return
	}
	signal.Reset(s)
	if syscall.Kill(os.Getpid(), s) == nil {
		time.Sleep(time.Second) // the signal may be delivered to another thread
	}
}
