//go:build !unix

package launch

import "os/exec"

// Unprivileged has cmd run in dir.
func Unprivileged(cmd *exec.Cmd, dir string) error {
	cmd.Dir = dir
	return nil
}
