package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

var specialInPattern = regexp.MustCompile(`[\\*?\[ ]`)

// ExcludeSecret names a file outside the data directory in its folder's .gitignore, if that folder is in a git work
// tree. Call it before writing the file.
func ExcludeSecret(path string) error {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil || !isInWorkTree(dir) {
		return err
	}
	file, name := filepath.Join(dir, ignoreFile), specialInPattern.ReplaceAllString(filepath.Base(path), `\$0`)
	rules := []string{"/" + name, "/" + temporaryFor(name)}
	info, err := os.Lstat(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return durable.WritePublicFile(file, []byte(section(rules)))
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file, so git does not read it", file)
	}
	content, err := os.ReadFile(file)
	if err != nil || slices.Contains(strings.Split(strings.ReplaceAll(string(content), "\r", ""), "\n"), rules[0]) {
		return err
	}
	return appendTo(file, "\n"+section(rules))
}

func isInWorkTree(dir string) bool {
	if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
		return true
	}
	return filepath.Dir(dir) != dir && isInWorkTree(filepath.Dir(dir))
}
