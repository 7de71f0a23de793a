package autostart

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/idempotency-sidecar/sidecar/internal/store/datadir"
)

const (
	pollInterval = 10 * time.Millisecond
	maxLogSize   = 16 << 20
)

// Lease marks this process as a user of a sidecar. An on-demand sidecar runs while any lease on it is held.
type Lease struct {
	*Sidecar

	from  Source
	users *flock.Flock
}

// Join takes a lease on the config's sidecar. It starts the sidecar if none is running.
func Join(ctx context.Context, from Source) (*Lease, error) {
	if err := datadir.Prepare(string(from.Config.Store.Dir)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(Dir(from.Config), 0o700); err != nil {
		return nil, fmt.Errorf("the data directory %s cannot be made or used: %w", from.Config.Store.Dir, err)
	}
	l := &Lease{from: from, users: lock(from.Config, usersLock)}
	if err := l.Renew(ctx); err != nil {
		_ = l.users.Close()
		return nil, err
	}
	return l, nil
}

// Renew finds the sidecar again, or starts another if it has died.
func (l *Lease) Renew(ctx context.Context) error {
	gate := lock(l.from.Config, gateLock)
	defer func() { _ = gate.Close() }()
	if _, err := gate.TryLockContext(ctx, pollInterval); err != nil {
		return err
	}
	if _, err := l.users.TryRLockContext(ctx, pollInterval); err != nil {
		return err
	}
	s, err := Find(ctx, l.from)
	if s == nil && err == nil {
		s, err = l.start(ctx)
	}
	if err == nil {
		l.Sidecar = s
	}
	return err
}

func (l *Lease) start(ctx context.Context) (*Sidecar, error) {
	if info, err := os.Stat(l.from.File); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file, so a sidecar cannot be started from it; save the config to a file", l.from.File)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, offset, err := openLog(filepath.Join(Dir(l.from.Config), logFile))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(self, append([]string{"serve", "--" + Flag}, l.from.Flags...)...)
	cmd.Stderr, cmd.SysProcAttr = log, detached()
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("the sidecar did not start: %w", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case exit := <-ended:
			// Another sidecar that started at the same time may have locked the data directory first.
			if s, err := Find(ctx, l.from); s != nil && err == nil {
				return s, nil
			}
			written, _ := io.ReadAll(io.NewSectionReader(log, offset, 1<<20))
			return nil, startError(string(written), exit)
		case <-time.After(pollInterval):
		}
		if n, err := readServerInfo(l.from.Config); err != nil {
			return nil, err
		} else if n != nil && n.PID == cmd.Process.Pid {
			if s, err := Find(ctx, l.from); s != nil || err != nil {
				return s, err
			}
		}
	}
}

// openLog rotates a large log and keeps one older file, so that repeated starts use bounded space.
func openLog(path string) (log *os.File, end int64, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogSize {
		_ = os.Rename(path, path+".1") // if the rename fails, the log just keeps growing
	}
	log, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, 0, err
	}
	end, err = log.Seek(0, io.SeekEnd)
	return log, end, err
}

// startError takes the sidecar's error message from its log. That message is the lines which are not JSON.
func startError(log string, exit error) error {
	var message strings.Builder
	for line := range strings.Lines(log) {
		if !strings.HasPrefix(line, "{") {
			message.WriteString(strings.TrimPrefix(line, "sidecar: "))
		}
	}
	cause := strings.TrimSpace(message.String())
	switch {
	case cause == "":
		return errors.Join(errors.New("the sidecar ended before it was ready"), exit)
	case strings.Contains(cause, "in use by another sidecar"):
		cause += "\nTo use that sidecar, give its address with --listen."
	}
	return errors.New("the sidecar did not start: " + cause)
}

// Leave ends the lease. If it was the last, Leave returns once the sidecar has stopped, or ctx has ended.
func (l *Lease) Leave(ctx context.Context) error {
	gate, serving := lock(l.from.Config, gateLock), lock(l.from.Config, serveLock)
	defer func() { _, _, _ = l.users.Close(), serving.Close(), gate.Close() }()
	if _, err := gate.TryLockContext(ctx, pollInterval); err != nil {
		return err
	}
	if last, err := l.release(); err != nil || !last {
		return err
	}
	_, err := serving.TryRLockContext(ctx, pollInterval)
	return err
}

// release drops the shared lock, and reports whether this was the last user. The caller must hold gateLock.
func (l *Lease) release() (last bool, err error) {
	if err := l.users.Unlock(); err != nil {
		return false, err
	}
	if alone, err := l.users.TryLock(); alone || err != nil {
		return alone, errors.Join(err, l.users.Unlock())
	}
	// Either other users share the lock, or the sidecar has already taken it for itself.
	shared, err := l.users.TryRLock()
	return !shared, errors.Join(err, l.users.Unlock())
}
