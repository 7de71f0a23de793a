//go:build unix

package launch

import (
	"os"
	"os/exec"
	"syscall"
)

// Unprivileged has cmd run in dir. If this process is root's, which a database server refuses, it runs as nobody and is given dir.
func Unprivileged(cmd *exec.Cmd, dir string) error {
	const nobody = 65534
	cmd.Dir = dir
	if os.Geteuid() != 0 {
		return nil
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return os.Chown(dir, nobody, nobody)
}

// Freeze is SIGSTOP.
func (p *Process) Freeze() { _ = p.cmd.Process.Signal(syscall.SIGSTOP) }

// Thaw is SIGCONT.
func (p *Process) Thaw() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }
