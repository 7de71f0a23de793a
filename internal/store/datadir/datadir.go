// Package datadir makes a data directory, and keeps the sidecar's files in it out of git.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

const (
	ignoreFile = ".gitignore"
	heading    = "# The idempotency sidecar's secrets and ledger. They must never be committed."
	everything = "*"

	formatFile   = "FORMAT"
	ledgerFolder = "ledger"
	runFolder    = "run"
)

// ownFiles are patterns for all that a sidecar writes in a data directory, apart from the ledger's folder.
// A file that is missing here would be committed from a directory that the user's files share.
func ownFiles() []string {
	patterns := []string{
		"LOCK", "HEAD", "ca.lock", "run/users.lock", "run/gate.lock", "run/launches.lock", "run/serve.lock", "run/serve.log", "run/serve.log.1", "run/instrumentation-*",
		temporaryFor(ignoreFile),
	}
	for _, name := range []string{"secret", "admin-token", "ca-key.pem", "ca.pem", "replica", ".ledger-id", formatFile, "DAMAGED", "run/serve.json", "run/bundle-*.pem", "run/launch-*"} {
		patterns = append(patterns, name, temporaryFor(name))
	}
	return patterns
}

// temporaryFor matches what a crash in durable.WriteFile can leave behind.
func temporaryFor(name string) string {
	folder, file := path.Split(name)
	return folder + "." + file + ".[0-9]*"
}

// Prepare makes the directory if need be, and has its .gitignore exclude the sidecar's files. Call
// it before writing any of them.
//
// A directory that holds nothing else is excluded whole. In any other, the sidecar's files are
// listed by name, after the lines that its .gitignore already has.
func Prepare(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("the data directory %s cannot be made or used: %w", dir, err)
	}
	if err := excludeFromGit(dir); err != nil {
		return fmt.Errorf("the data directory %s cannot be used, because its %s must exclude the sidecar's secrets: %w", dir, ignoreFile, err)
	}
	return nil
}

func excludeFromGit(dir string) error {
	file := filepath.Join(dir, ignoreFile)
	info, err := os.Lstat(file)
	switch {
	case errors.Is(err, fs.ErrNotExist) && holdsOnlyOwnFiles(dir, ""):
		return durable.WritePublicFile(file, []byte(section([]string{everything}))) // git may run as another user
	case errors.Is(err, fs.ErrNotExist):
		return durable.WritePublicFile(file, []byte(section(rulesByName(dir))))
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file, so git does not read it")
	}
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	missing := missingRules(dir, string(content))
	if len(missing) == 0 {
		return nil
	}
	return appendTo(file, "\n"+section(missing))
}

func rulesByName(dir string) (rules []string) {
	for _, pattern := range ownFiles() {
		rules = append(rules, "/"+pattern)
	}
	if !hasForeignLedgerFolder(dir) {
		rules = append(rules, "/"+ledgerFolder+"/")
	}
	return rules
}

// missingRules gives the rules that a .gitignore with this content lacks.
func missingRules(dir, content string) []string {
	var lines []string
	for line := range strings.Lines(content) {
		lines = append(lines, strings.TrimRight(line, "\r\n"))
	}
	hasExceptions := slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "!") })
	if slices.Contains(lines, everything) && !hasExceptions {
		return nil
	}
	return slices.DeleteFunc(rulesByName(dir), func(rule string) bool { return slices.Contains(lines, rule) })
}

// hasForeignLedgerFolder is true if the user has a folder of that name. A store writes its format before it makes its own.
func hasForeignLedgerFolder(dir string) bool {
	_, folderErr := os.Stat(filepath.Join(dir, ledgerFolder))
	_, formatErr := os.Stat(filepath.Join(dir, formatFile))
	return folderErr == nil && formatErr != nil
}

// holdsOnlyOwnFiles looks at one folder of the data directory. It is false if it cannot tell.
func holdsOnlyOwnFiles(dir, folder string) bool {
	entries, err := os.ReadDir(filepath.Join(dir, folder))
	return err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !isOwn(dir, path.Join(folder, entry.Name())) })
}

func isOwn(dir, name string) bool {
	switch name {
	case ignoreFile, "lost+found": // another process has just made the first, and a volume's root has the second
		return true
	case ledgerFolder:
		return !hasForeignLedgerFolder(dir)
	case runFolder:
		return holdsOnlyOwnFiles(dir, runFolder)
	}
	return slices.ContainsFunc(ownFiles(), func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // the patterns are well formed
		return matched
	})
}

func section(rules []string) string { return heading + "\n" + strings.Join(rules, "\n") + "\n" }

// appendTo keeps the file's content, owner and mode.
func appendTo(file, text string) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Sync(), f.Close())
}
