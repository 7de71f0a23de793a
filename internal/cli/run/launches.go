package run

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

// This file keeps a record of each launch that has not seen its run committed, so that the next one can continue it.
//
// A record is an empty file. Its name has the command, the run, and any run which that follows. Its time is when the
// launch was last alive. A launch holds a lock on its record, which the system releases however the process ends.

const (
	// launchesLock is held while a launch looks through the records, or makes one.
	launchesLock  = "launches.lock"
	touchInterval = time.Minute
)

// launches are the records of one command in one folder.
type launches struct{ dir, prefix string }

// launchesOf only hashes the command, since an argument can be a secret.
func launchesOf(dir string, command []string) (launches, error) {
	folder, err := os.Getwd()
	if err == nil {
		folder, err = filepath.EvalSymlinks(folder)
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q", folder, command))
	return launches{dir, fmt.Sprintf("launch-%x-", digest[:12])}, err
}

type launchRecord struct {
	run, follows string
	lastAlive    time.Time
	lock         *flock.Flock
	// stopTouching is nil unless the record is this launch's own.
	stopTouching chan struct{}
}

// ended locks the records of the launches that are over, and returns them with the newest first.
func (l launches) ended() (records []*launchRecord, err error) {
	entries, err := os.ReadDir(l.dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name, ours := strings.CutPrefix(entry.Name(), l.prefix)
		if !ours {
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) { // it has just committed
			continue
		} else if err != nil {
			return records, err
		}
		r := &launchRecord{lastAlive: info.ModTime(), lock: flock.New(filepath.Join(l.dir, entry.Name()))}
		r.run, r.follows, _ = strings.Cut(name, "-")
		over, err := r.lock.TryLock()
		if err != nil {
			return records, err
		}
		if over {
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b *launchRecord) int { return b.lastAlive.Compare(a.lastAlive) })
	return records, nil
}

// add makes a record, and locks it. follows may be empty.
func (l launches) add(run, follows string) (*launchRecord, error) {
	path := filepath.Join(l.dir, strings.TrimSuffix(l.prefix+run+"-"+follows, "-"))
	if err := durable.WriteFile(path, nil); err != nil {
		return nil, err
	}
	r := &launchRecord{run: run, follows: follows, lock: flock.New(path)}
	return r, r.lock.Lock()
}

// keepAlive keeps the record's time up to date until it is released. A launch that is killed cannot say when it ended.
func (r *launchRecord) keepAlive() {
	stop := make(chan struct{})
	r.stopTouching = stop
	go func() {
		for {
			r.touch()
			select {
			case <-stop:
				return
			case <-time.After(touchInterval):
			}
		}
	}()
}

func (r *launchRecord) touch() {
	_ = os.Chtimes(r.lock.Path(), time.Time{}, time.Now()) // a record that looks too old has its calls refused, and none sent twice
}

// release leaves the record for the next launch. r may be nil.
func (r *launchRecord) release() {
	if r == nil {
		return
	}
	if r.stopTouching != nil {
		close(r.stopTouching)
		r.stopTouching = nil
		r.touch()
	}
	_ = r.lock.Close()
}

// remove is for a launch that nothing is to continue. r may be nil.
func (r *launchRecord) remove() {
	if r != nil {
		r.release()
		_ = os.Remove(r.lock.Path()) // the next launch asks about the run before it continues one
	}
}
