//go:build unix

package drill

import (
	"cmp"
	"os"
	"os/exec"
	"syscall"
)

var shell = [2]string{"/bin/sh", "-c"}

func inOwnGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
	cmd.SysProcAttr.Setpgid = true
}

func killGroup(leader *os.Process) { _ = syscall.Kill(-leader.Pid, syscall.SIGKILL) } // the group may be empty
