// Package autostart finds the sidecar of a config, or starts one that lives for as long as it is used.
//
// All of it rests on file locks, which the system releases however a process ends. Every user holds
// a shared lock. A sidecar that was started on demand waits to get that lock for itself, then stops,
// and keeps it to the end: so a newcomer either keeps the sidecar alive, or waits until it is gone.
package autostart

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

// Flag is the flag of `sidecar serve` that makes it call Serve.
const Flag = "on-demand"

// The files in Dir. Package datadir lists them too, for git.
const (
	usersLock = "users.lock"
	gateLock  = "gate.lock"  // held to join and to leave, so that one sidecar is started and one user is the last
	serveLock = "serve.lock" // held by the sidecar until its process ends
	noteFile  = "serve.json"
	logFile   = "serve.log"
)

// Dir is the folder, in the data directory, for the files of `sidecar run`.
func Dir(cfg *config.Config) string { return filepath.Join(string(cfg.Store.Dir), "run") }

func lock(cfg *config.Config, name string) *flock.Flock {
	return flock.New(filepath.Join(Dir(cfg), name))
}

// note is how a sidecar that was started on demand is found. It counts only while serveLock is held.
type note struct {
	Listen string `json:"listen"`
	Admin  string `json:"admin"`
	Config string `json:"config"`
	PID    int    `json:"pid"`
}

// Serve makes a sidecar that has just started known to its users. The context ends when it has none.
func Serve(ctx context.Context, cfg *config.Config, file string, listen, admin net.Addr) (context.Context, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	content, err := json.Marshal(note{client.DialAddress(listen.String(), "127.0.0.1"), client.DialAddress(admin.String(), "127.0.0.1"), file, os.Getpid()})
	if err != nil {
		return nil, err
	}
	if err := durable.WriteFile(filepath.Join(Dir(cfg), noteFile), content); err != nil {
		return nil, err
	}
	serving, users := lock(cfg, serveLock), lock(cfg, usersLock)
	if err := serving.Lock(); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	go func() {
		// The locks are to last as long as the process, and the collector would close their files.
		defer func() { _, _ = serving.Close(), users.Close() }()
		_ = users.Lock() // if it cannot tell when it is unused, it must not stay for ever
		stop()
		select {}
	}()
	return ctx, nil
}

// Admin is the admin address of a sidecar that was started on demand, or "" if none is running.
func Admin(cfg *config.Config) string {
	if n, err := readNote(cfg); err == nil && n != nil {
		return n.Admin
	}
	return ""
}

// readNote gives nil unless a sidecar that was started on demand is running.
func readNote(cfg *config.Config) (*note, error) {
	serving := lock(cfg, serveLock)
	if free, err := serving.TryRLock(); os.IsNotExist(err) {
		return nil, nil
	} else if free || err != nil {
		_ = serving.Close()
		return nil, err
	}
	content, err := os.ReadFile(filepath.Join(Dir(cfg), noteFile))
	if err != nil {
		return nil, err
	}
	n := new(note)
	return n, json.Unmarshal(content, n)
}
