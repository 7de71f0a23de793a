//go:build unix

package proxy

import "syscall"

// connLimit leaves a file descriptor for each client's upstream connection, and some for the ledger.
func connLimit() int {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil || files.Cur > 3*maxConns {
		return maxConns
	}
	return max(int(files.Cur)/3, 1)
}
