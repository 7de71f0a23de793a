package backup

import (
	"errors"
	"fmt"
	"io"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// Progress begins a phase of so many bytes, or of an unknown number if that is negative. The phase writes them to what it gives.
type Progress func(phase string, bytes int64) io.Writer

// File is a backup that has been read once, and found whole.
type File struct {
	Sum
	SecretCheck ledger.SecretCheck
	content     *io.SectionReader
}

// Inspect changes nothing.
func Inspect(content *io.SectionReader, progress Progress) (f *File, err error) {
	f = &File{content: content}
	f.Sum, f.SecretCheck, err = Check(io.TeeReader(content, progress("checking the backup", content.Size())))
	return f, err
}

// Restore fills an empty store, and halts the runs that were unfinished. It gives their number.
func (f *File) Restore(target ledger.Store, progress Progress) (halted int, err error) {
	load, err := ledger.BeginImport(target)
	if err != nil {
		return 0, err
	}
	_, err = copyAndVerify(load, target, f.Bytes, progress, func(visit visitor) error {
		sum, err := read(io.NewSectionReader(f.content, 0, f.content.Size()), visit)
		if err == nil && sum != f.Sum {
			err = errors.New("the backup has changed since it was checked")
		}
		return err
	})
	if err == nil {
		halted, err = load.MarkRunsRestored()
	}
	if err != nil {
		return 0, abandon(load, err)
	}
	return halted, load.Finish()
}

// Migrate moves a ledger that no sidecar uses into an empty store. The source keeps its records, and can no longer be served.
func Migrate(source, target ledger.Store, progress Progress) (sum Sum, err error) {
	load, err := ledger.BeginImport(target)
	if err != nil {
		return sum, err
	}
	err = load.MarkMigrated(source)
	if err == nil {
		sum, err = copyAndVerify(load, target, -1, progress, func(visit visitor) error { return ledger.Export(source, visit) })
	}
	if err != nil {
		if stuck := load.UnmarkMigrated(source); stuck != nil {
			return sum, errors.Join(err, fmt.Errorf("neither ledger can be served until `sidecar migrate` is run again: %w", stuck))
		}
		return sum, abandon(load, err)
	}
	return sum, load.Finish()
}

// copyAndVerify loads records, and reads them back.
func copyAndVerify(load *ledger.Import, target ledger.Store, bytes int64, progress Progress, each func(visitor) error) (Sum, error) {
	if err := load.Clear(); err != nil {
		return Sum{}, err
	}
	given := newRecordWriter(progress("copying", bytes))
	err := each(func(key string, value []byte) error { return errors.Join(given.add(key, value), load.Add(key, value)) })
	if err == nil {
		err = load.Flush()
	}
	if err != nil {
		return Sum{}, err
	}
	held := newRecordWriter(progress("checking the copy", given.Bytes))
	if err := ledger.Export(target, held.add); err != nil {
		return Sum{}, err
	} else if held.sum() != given.sum() {
		return Sum{}, fmt.Errorf("the copy does not match its source: it has %d of %d records, or a different checksum", held.Records, given.Records)
	}
	return given.Sum, nil
}

// abandon empties the target again. If it cannot, the mark stays, and the next try does it.
func abandon(load *ledger.Import, cause error) error {
	if load.Clear() == nil {
		_ = load.Finish()
	}
	return cause
}
