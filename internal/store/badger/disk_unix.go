//go:build unix

package badger

import "golang.org/x/sys/unix"

func freeSpace(path string) (int64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(path, &fs)
	return int64(uint64(fs.Bsize) * fs.Bavail), err
}
