// Package autostart finds the sidecar of a config, or starts one on demand that runs while it has users.
//
// It relies on file locks, which the system releases however a process ends. Every user holds a shared lock.
// An on-demand sidecar waits to get that lock exclusively. It then stops, and holds the lock until it exits.
// So a new user either keeps the sidecar running, or waits until it has exited.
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

// The files in Dir. Package datadir also lists them, for the .gitignore.
const (
	usersLock      = "users.lock"
	gateLock       = "gate.lock"  // held while joining or leaving, so that only one user starts the sidecar and only one is the last
	serveLock      = "serve.lock" // held by the sidecar until its process ends
	serverInfoFile = "serve.json"
	logFile        = "serve.log"
)

// Dir is the folder, in the data directory, for the files of `sidecar run`.
func Dir(cfg *config.Config) string { return filepath.Join(string(cfg.Store.Dir), "run") }

func lock(cfg *config.Config, name string) *flock.Flock {
	return flock.New(filepath.Join(Dir(cfg), name))
}

// serverInfo tells users how to reach an on-demand sidecar. It is valid only while serveLock is held.
type serverInfo struct {
	Listen string `json:"listen"`
	Admin  string `json:"admin"`
	Config string `json:"config"`
	PID    int    `json:"pid"`
}

// Serve announces an on-demand sidecar that has just started. The returned context ends when it has no users left.
func Serve(ctx context.Context, cfg *config.Config, file string, listen, admin net.Addr) (context.Context, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	content, err := json.Marshal(serverInfo{client.DialAddress(listen.String(), "127.0.0.1"), client.DialAddress(admin.String(), "127.0.0.1"), file, os.Getpid()})
	if err != nil {
		return nil, err
	}
	if err := durable.WriteFile(filepath.Join(Dir(cfg), serverInfoFile), content); err != nil {
		return nil, err
	}
	serving, users := lock(cfg, serveLock), lock(cfg, usersLock)
	if err := serving.Lock(); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	go func() {
		// The locks must last as long as the process. This reference keeps the garbage collector from closing their files.
		defer func() { _, _ = serving.Close(), users.Close() }()
		_ = users.Lock() // on an error the sidecar stops too, since it could otherwise run forever
		stop()
		select {}
	}()
	return ctx, nil
}

// AdminAddress returns the admin address of the on-demand sidecar, or "" if none is running.
func AdminAddress(cfg *config.Config) string {
	if n, err := readServerInfo(cfg); err == nil && n != nil {
		return n.Admin
	}
	return ""
}

// readServerInfo returns nil unless an on-demand sidecar is running.
func readServerInfo(cfg *config.Config) (*serverInfo, error) {
	serving := lock(cfg, serveLock)
	if free, err := serving.TryRLock(); os.IsNotExist(err) {
		return nil, nil
	} else if free || err != nil {
		_ = serving.Close()
		return nil, err
	}
	content, err := os.ReadFile(filepath.Join(Dir(cfg), serverInfoFile))
	if err != nil {
		return nil, err
	}
	n := new(serverInfo)
	return n, json.Unmarshal(content, n)
}
