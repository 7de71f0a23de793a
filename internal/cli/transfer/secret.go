package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/store/datadir"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

// A secret that is a file in the data directory is lost with the ledger, so a backup has a copy of it beside it.
func secretBeside(backup string) string { return backup + ".secret" }

func fits(value string, check ledger.SecretCheck) bool {
	keys, err := secret.NewKeyring(value)
	return err == nil && check.Matches(keys)
}

func writeSecret(path, value string) error { return durable.WriteFile(path, []byte(value+"\n")) }

// saveSecret copies a secret file that fits the backup, and returns what to tell the user. It never replaces a file.
func saveSecret(backup string, location app.StoreLocation, check ledger.SecretCheck) (string, error) {
	path := secretBeside(backup)
	copied := fmt.Sprintf("A copy of the ledger's secret is in %s. A restore needs both files, and whoever has both can read the ledger.", path)
	earlier, err := secret.ReadFile(path)
	switch {
	case err == nil && fits(earlier, check):
		return copied, nil
	case err == nil:
		return "", fmt.Errorf("%s is not this ledger's secret, so it and its backup were not replaced; name another file", path)
	case !errors.Is(err, fs.ErrNotExist):
		return "", err
	}
	file := location.SecretFile()
	if file == "" && location.CheckSecret(check) == nil {
		return "A restore needs SIDECAR_SECRET too. Keep it apart from the backup.", nil
	}
	value, err := secret.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("the ledger's secret cannot be copied: %w", err)
	} else if !fits(value, check) {
		return "A restore needs the ledger's secret, which could not be copied from here. Keep that sidecar's SIDECAR_SECRET, or else the file `secret` in its data directory.", nil
	}
	if err := datadir.ExcludeSecret(path); err != nil {
		return "", fmt.Errorf("%s cannot be kept out of git: %w", path, err)
	}
	return copied, writeSecret(path, value)
}

// findSecret fails unless the restored ledger will have its secret. It returns the secret if that must be written to the
// location's secret file, and otherwise "".
func findSecret(backup string, location app.StoreLocation, check ledger.SecretCheck) (string, error) {
	problem := location.CheckSecret(check)
	if problem == nil {
		return "", nil
	}
	path, file := secretBeside(backup), location.SecretFile()
	value, err := secret.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%w; there is no copy in %s", problem, path)
	case err != nil:
		return "", errors.Join(problem, err)
	case !fits(value, check):
		return "", fmt.Errorf("%w; the secret in %s does not fit this backup", problem, path)
	case file == "":
		return "", fmt.Errorf("%w; set SIDECAR_SECRET to the content of %s", problem, path)
	}
	if _, err := os.Lstat(file); !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%s is not this backup's secret, so nothing was changed; move %s away, or set another store.dir", file, location)
	}
	return value, nil
}
