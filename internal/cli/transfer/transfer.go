// Package transfer is `sidecar backup`, `restore` and `migrate`. Each operation returns a message for the user.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/backup"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

// Job holds what one operation needs to report its progress.
type Job struct {
	ctx context.Context
	log *slog.Logger
	bar *terminal.Progress
}

// New makes a job that shows its progress on out.
func New(ctx context.Context, out io.Writer) Job {
	return Job{ctx, slog.New(slog.NewTextHandler(out, nil)), &terminal.Progress{Out: out, Bytes: true}}
}

func (j Job) progress(phase string, bytes int64) io.Writer {
	j.bar.Begin(phase, bytes)
	return j.bar
}

func describe(s backup.Sum) string {
	return fmt.Sprintf("%s records (%s, checksum %x)", humanize.Comma(s.Records), humanize.IBytes(uint64(s.Bytes)), s.Digest[:8])
}

// Save writes the backup that source provides to path. It overwrites only an earlier backup, and only with a complete one.
// location is where to look for the ledger's secret.
func (j Job) Save(path string, location app.StoreLocation, source func(read func(io.Reader) error) error) (string, error) {
	defer j.bar.End()
	if err := mayReplace(path); err != nil {
		return "", err
	}
	var sum backup.Sum
	var aboutSecret string
	err := source(func(r io.Reader) error {
		return durable.WriteLargeFile(path, func(f *os.File) (err error) {
			var check ledger.SecretCheck
			sum, check, err = backup.Check(io.TeeReader(r, io.MultiWriter(f, j.progress("copying", -1))))
			if err == nil {
				aboutSecret, err = saveSecret(path, location, check)
			}
			return err
		})
	})
	return fmt.Sprintf("Wrote %s to %s.\n%s", describe(sum), path, aboutSecret), err
}

func mayReplace(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode().IsRegular() && info.Size() == 0 {
		return nil // the write will report what is wrong with the path
	}
	start := make([]byte, len(backup.Magic))
	if info.Mode().IsRegular() {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		_, _ = io.ReadFull(f, start)
		_ = f.Close()
	}
	if string(start) != backup.Magic {
		return fmt.Errorf("%s exists and is not a backup, so it was not replaced; name another file", path)
	}
	return nil
}

// SaveFrom opens a ledger, and saves a backup of it.
func (j Job) SaveFrom(path string, location app.StoreLocation) (message string, err error) {
	store, err := location.OpenExisting(j.ctx, j.log)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	return j.Save(path, location, func(read func(io.Reader) error) error {
		r, w := io.Pipe()
		defer func() { _ = r.Close() }()
		go func() { w.CloseWithError(backup.Write(w, store)) }()
		return read(r)
	})
}

// Restore checks the whole file and the secret before it changes the target.
func (j Job) Restore(path string, location app.StoreLocation) (message string, err error) {
	defer j.bar.End()
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	} else if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file; a backup is read twice, so it cannot come from a pipe", path)
	}
	content, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = content.Close() }()
	file, err := backup.Inspect(io.NewSectionReader(content, 0, info.Size()), j.progress)
	if err != nil {
		return "", fmt.Errorf("%s: %w; nothing was changed", path, err)
	}
	copiedSecret, err := findSecret(path, location, file.SecretCheck)
	if err != nil {
		return "", err
	}
	store, err := location.Open(j.ctx, j.log, nil)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	halted, err := file.Restore(store, j.progress)
	if err == nil && copiedSecret != "" { // only now is it certain that the directory had no other ledger
		err = writeSecret(location.SecretFile(), copiedSecret)
	}
	if err == nil {
		err = location.AcceptCopy()
	}
	message = fmt.Sprintf("Restored and checked %s in %s.\nCalls made after the backup have no record, so their retries will be sent again.", describe(file.Sum), location)
	if copiedSecret != "" {
		message += fmt.Sprintf("\nThe secret was taken from %s.", secretBeside(path))
	}
	if halted > 0 {
		message += fmt.Sprintf("\n%d unfinished run(s) are stuck. Check each against its upstreams, and then run: sidecar runs retry --force RUN", halted)
	}
	return message, explainNotEmpty(location, err)
}

func explainNotEmpty(target app.StoreLocation, err error) error {
	if errors.Is(err, ledger.ErrNotEmpty) {
		return fmt.Errorf("%s already has a ledger, so nothing was changed; name a new directory or an empty database", target)
	}
	return err
}

// Migrate moves a ledger. It checks the secret first, since the ledger is useless without it.
func (j Job) Migrate(from, to app.StoreLocation) (message string, err error) {
	defer j.bar.End()
	source, err := from.OpenExisting(j.ctx, j.log)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	check, err := ledger.SecretCheckOf(source)
	if err != nil {
		return "", err
	} else if check == nil {
		return "", fmt.Errorf("there is no ledger in %s", from)
	} else if err := from.CheckSecret(check); err != nil {
		return "", err
	} else if err := ledger.CheckNoReplicas(source); err != nil {
		return "", fmt.Errorf("%s: %w", from, err)
	}
	target, err := to.Open(j.ctx, j.log, nil)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	sum, err := backup.Migrate(source, target, j.progress)
	if err == nil {
		err = to.AcceptCopy()
	}
	storeStep, secretStep := "Set store.dir to it, with no store.url", "keep SIDECAR_SECRET as it is"
	if to.IsDatabase() {
		storeStep = "Set store.url to it"
	}
	if to.CheckSecret(check) != nil {
		secretStep = fmt.Sprintf("set SIDECAR_SECRET to the content of the file `secret` in %s", from)
	}
	return fmt.Sprintf("Moved and checked %s from %s to %s.\n%s, and %s.", describe(sum), from, to, storeStep, secretStep), explainNotEmpty(to, err)
}
