package scratch

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// CheckNewFile fails unless a file of this name can be made. It comes before a program's real calls, which cannot be made again.
func CheckNewFile(file string) error {
	if _, err := os.Lstat(file); err == nil {
		return fmt.Errorf("%s exists, and is never replaced", file)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	probe, err := os.CreateTemp(filepath.Dir(file), ".sidecar-probe")
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w", file, errors.Unwrap(err))
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// SaveTape writes a new file that only its owner can read.
func SaveTape(messages io.Writer, file string, content []byte) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("the recording was not saved: %w", err)
	}
	_, err = f.Write(content)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	Printf(messages, "Saved %s. The secrets that the sidecar recognises are hidden, but read the file before you share it.", file)
	return nil
}
