// Package durable writes files so that a crash leaves either the whole file or none.
package durable

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
)

// WriteFile replaces the file at path, readable by its owner alone.
func WriteFile(path string, content []byte) error {
	return WriteFileWith(path, func(f *os.File) error {
		_, err := f.Write(content)
		return err
	})
}

// WritePublicFile is WriteFile for a file that anyone may read.
func WritePublicFile(path string, content []byte) error {
	if err := WriteFile(path, content); err != nil {
		return err
	}
	return os.Chmod(path, 0o644)
}

// WriteFileWith is WriteFile with what write puts in the new file. If that fails, the old file stays.
func WriteFileWith(path string, write func(*os.File) error) error {
	return writeThrough("."+filepath.Base(path)+".*", path, write)
}

// writeThrough writes a temporary file whose name has this pattern, and renames it.
func writeThrough(pattern, path string, write func(*os.File) error) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return err
	}
	err = errors.Join(write(f), f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return err
	}
	return SyncDir(dir)
}

// SyncDir makes the names in a directory durable.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" { // it cannot open a directory for this, and needs none
		return nil
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
