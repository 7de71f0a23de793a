package bench

import (
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

func allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// diskNotes warns of a file system that would inflate the figures.
func diskNotes(dir string) []string {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) == nil && stat.Type == unix.TMPFS_MAGIC {
		return []string{"The directory is on tmpfs, where a sync costs nothing. Name one on a real disk with --dir."}
	}
	return nil
}
