package badger

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, which would cost a second write.
func syncData(f *os.File) error {
	for {
		if err := unix.Fdatasync(int(f.Fd())); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}
