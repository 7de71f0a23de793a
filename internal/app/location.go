package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/store/badger"
	"github.com/idempotency-sidecar/sidecar/internal/store/postgres"
)

// StoreLocation is where a ledger is kept: a data directory, or a database. It prints with no password.
type StoreLocation struct {
	// dir is the data directory. For a database it is that of the config, or "" if no config named the database.
	dir      string
	minFree  int64
	database *postgres.Target
}

// StoreLocationOf returns the location of a config's ledger.
func StoreLocationOf(cfg *config.Config) (StoreLocation, error) {
	if cfg.Store.URL.IsZero() {
		return StoreLocation{dir: string(cfg.Store.Dir), minFree: int64(cfg.Store.MinFree)}, nil
	}
	p, err := ParseStoreLocation(cfg.Store.URL.Value)
	p.dir = string(cfg.Store.Dir)
	return p, err
}

// mistypedURL matches text that must not be taken for a directory. A directory's name is printed, and this text may hold a password.
var mistypedURL = regexp.MustCompile(`(?i)^\s*postgres(ql)?:|://|:.*@|(password|host|dbname)=`)

// ParseStoreLocation reads a database's URL, or a directory's path.
func ParseStoreLocation(text string) (p StoreLocation, err error) {
	switch {
	case config.IsDatabaseURL(text):
		p.database, err = postgres.Parse(text)
	case text == "" || mistypedURL.MatchString(text):
		err = errors.New("a ledger's location must be a directory, or a URL that begins with postgres://")
	default:
		p.dir = text
	}
	return p, err
}

// IsDatabase reports whether the location is a database and not a directory.
func (p StoreLocation) IsDatabase() bool { return p.database != nil }

func (p StoreLocation) String() string {
	if p.IsDatabase() {
		return p.database.String()
	}
	return p.dir
}

// Open opens the store, and creates it if it does not exist. synced may be nil.
func (p StoreLocation) Open(ctx context.Context, log *slog.Logger, synced func(int, time.Duration)) (ledger.Store, error) {
	if p.IsDatabase() {
		return postgres.Open(ctx, p.database, postgres.Options{Synced: synced})
	}
	return badger.Open(p.dir, badger.Options{MinFree: p.minFree, Log: log, Synced: synced})
}

// OpenExisting opens the store, and fails if it does not exist.
func (p StoreLocation) OpenExisting(ctx context.Context, log *slog.Logger) (ledger.Store, error) {
	if p.IsDatabase() {
		return postgres.Open(ctx, p.database, postgres.Options{MustExist: true})
	} else if !badger.Exists(p.dir) {
		return nil, fmt.Errorf("there is no ledger in %s", p.dir)
	}
	return p.Open(ctx, log, nil)
}

// SecretFile is where this location's secret is kept, or "" if that is not a file.
func (p StoreLocation) SecretFile() string {
	if p.IsDatabase() || os.Getenv(secretVariable) != "" {
		return ""
	}
	return filepath.Join(p.dir, "secret")
}

// DataDirectory is the location of the ledger in a directory.
func DataDirectory(dir string) StoreLocation { return StoreLocation{dir: dir} }

// keyring derives the keys from this location's secret. source names the variable or the file that held the secret.
func (p StoreLocation) keyring() (keyring *secret.Keyring, source string, err error) {
	value, source := os.Getenv(secretVariable), secretVariable
	switch {
	case value != "":
	case p.IsDatabase():
		return nil, "", fmt.Errorf("a ledger in a database needs %s, the same for every replica: 32 random characters for a new one, or else the secret that it was written with", secretVariable)
	default:
		source = p.SecretFile()
		value, err = secret.ReadFile(source)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, "", fmt.Errorf("the ledger in %s needs the secret that it was written with; set %s, or put back the file %s", p.dir, secretVariable, source)
		} else if err != nil {
			return nil, "", err
		}
	}
	keyring, err = secret.NewKeyring(value)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", source, err)
	}
	return keyring, source, nil
}

// CheckSecret fails unless this location's secret matches a ledger's check value.
func (p StoreLocation) CheckSecret(of ledger.SecretCheck) error {
	keys, source, err := p.keyring()
	if err == nil && !of.Matches(keys) {
		err = fmt.Errorf("%s: %w; give the secret that it was written with", source, ledger.ErrWrongSecret)
	}
	return err
}
