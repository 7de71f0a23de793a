package durable

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gofrs/flock"
)

const partialPrefix = ".sidecar-partial-"

// WriteLargeFile is WriteFileWith for a file that takes long to write. It first removes the partial files that killed
// writers have left in that folder, whatever they were to be called.
func WriteLargeFile(path string, write func(*os.File) error) error {
	removeAbandoned(filepath.Dir(path))
	release := func() {}
	defer func() { release() }()
	return writeThrough(partialPrefix+"*", path, func(f *os.File) error {
		release, _ = hold(f.Name()) // where locks do not work, nobody else gets this one either
		return write(f)
	})
}

// removeAbandoned leaves what it cannot remove, such as another user's file.
func removeAbandoned(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), partialPrefix) || !entry.Type().IsRegular() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		release, held := hold(path)
		if held {
			_ = os.Remove(path)
		}
		release()
	}
}

// hold takes the lock that shows a partial file's writer to be alive.
func hold(path string) (release func(), held bool) {
	if runtime.GOOS == "windows" { // it does not remove an open file, and a lock would bar the writer too
		return func() {}, true
	}
	lock := flock.New(path, flock.SetFlag(os.O_RDWR))
	held, _ = lock.TryLock()
	return func() { _ = lock.Unlock() }, held
}
