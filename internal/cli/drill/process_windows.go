package drill

import (
	"os"
	"os/exec"
	"strconv"
)

var shell = [2]string{"cmd", "/c"}

func inOwnGroup(*exec.Cmd) {}

func killGroup(leader *os.Process) {
	if leader.Signal(os.Kill) == nil { // the id of a process that has been waited for may be another's by now
		_ = exec.Command("taskkill", "/f", "/t", "/pid", strconv.Itoa(leader.Pid)).Run() // it fails if there are no children
	}
}
