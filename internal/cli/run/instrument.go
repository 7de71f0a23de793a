package run

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/adapters"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

// This file has Python and Node load the sidecar's packages as they start. They are unpacked from the binary into the data directory.

const (
	instrumentationPrefix = "instrumentation-"
	pythonPathVariable    = "PYTHONPATH"
)

// instrument keeps the user's own entries, which then come after the sidecar's.
func (e *Environment) instrument(dir string) error {
	folder, err := unpack(dir)
	if err != nil {
		return fmt.Errorf("the instrumentation for Python and Node cannot be written: %w", err)
	}
	if strings.ContainsRune(folder, filepath.ListSeparator) {
		return fmt.Errorf("the path of the data directory has a %q, which %s cannot hold. Move it, or add --no-instrument", filepath.ListSeparator, pythonPathVariable)
	}
	paths := append([]string{filepath.Join(folder, "python")}, ownPythonPath()...)
	e.set(strings.Join(paths, string(filepath.ListSeparator)), pythonPathVariable)
	return nil
}

// removeInstrumentation takes out what a surrounding `sidecar run` has added.
func (e *Environment) removeInstrumentation() {
	e.set(strings.Join(ownPythonPath(), string(filepath.ListSeparator)), pythonPathVariable)
}

func ownPythonPath() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv(pythonPathVariable)), func(entry string) bool {
		return strings.HasPrefix(filepath.Base(filepath.Dir(entry)), instrumentationPrefix)
	})
}

// unpack names the folder by its content, so programs of two releases never change each other's.
func unpack(dir string) (folder string, err error) {
	files, digest := map[string][]byte{}, sha256.New()
	err = fs.WalkDir(adapters.Source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		files[name], err = adapters.Source.ReadFile(name)
		digest.Write(fmt.Appendf(nil, "%q %q", name, files[name]))
		return err
	})
	if err != nil {
		return "", err
	}
	folder, err = filepath.Abs(filepath.Join(dir, fmt.Sprintf("%s%x", instrumentationPrefix, digest.Sum(nil)[:8])))
	if err != nil {
		return "", err
	}
	for name, content := range files {
		for _, root := range []string{"python/bootstrap/", "python/src/"} {
			if below, found := strings.CutPrefix(name, root); found {
				err = errors.Join(err, writeUnlessPresent(filepath.Join(folder, "python", below), content))
			}
		}
	}
	return folder, err
}

func writeUnlessPresent(path string, content []byte) error {
	if present, err := os.ReadFile(path); err == nil && bytes.Equal(present, content) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(path, content)
}
