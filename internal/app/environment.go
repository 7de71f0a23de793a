package app

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// ProxyTokenVariable is the environment variable that holds the proxy's token.
const ProxyTokenVariable = "SIDECAR_PROXY_TOKEN"

const (
	secretVariable     = "SIDECAR_SECRET"
	adminTokenVariable = "SIDECAR_ADMIN_TOKEN"
)

func secretVariables() []string {
	return []string{secretVariable, adminTokenVariable, ProxyTokenVariable}
}

// Compile checks a config's expressions, and lets them see this process's variables and files.
func Compile(cfg *config.Config) (*policy.Policy, error) {
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(cfg.Dir, path)
	}
	env := policy.Environment{
		Env:        map[string]string{},
		ReadFile:   func(path string) (string, error) { return secret.ReadFile(resolve(path)) },
		ReadBinary: func(path string) ([]byte, error) { return readBinary(resolve(path)) },
	}
	for _, pair := range os.Environ() {
		if name, value, _ := strings.Cut(pair, "="); !slices.Contains(secretVariables(), name) && name != "SIDECAR_STORE_URL" {
			env.Env[name] = value
		}
	}
	return policy.Compile(cfg, env)
}

func readBinary(path string) ([]byte, error) {
	const longest = 16 << 20
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > longest) {
		return nil, fmt.Errorf("it is not a regular file of at most %d MiB", longest>>20)
	}
	return os.ReadFile(path)
}

func isWeak(variable string) bool {
	n := len(os.Getenv(variable))
	return n > 0 && n < 16
}

// warnOfWeakSecrets only warns, because a ledger cannot change the secret that it was written with. A new one refuses a weak secret.
func warnOfWeakSecrets(log *slog.Logger) {
	for _, name := range secretVariables() {
		if isWeak(name) {
			log.Warn("a token or secret is short enough to be guessed; use 32 random characters", "variable", name)
		}
	}
}

const adminTokenFile = "admin-token"

// AdminToken is the token that a command sends to the sidecar with this data directory. It may be an operator's own.
func AdminToken(dir string) (string, error) {
	if token := strings.TrimSpace(os.Getenv(adminTokenVariable)); token != "" {
		return token, nil
	}
	return readAdminToken(dir)
}

func readAdminToken(dir string) (string, error) {
	path := filepath.Join(dir, adminTokenFile)
	token, err := secret.ReadFile(path)
	if err == nil && token == "" {
		return "", fmt.Errorf("%s is empty; remove it, and the sidecar will create a new token", path)
	}
	return token, err
}

// ownAdminToken is the token that this sidecar gives the role admin. An operator keeps their own token in the same variable,
// and may start a sidecar from that shell. So a token that belongs to someone else, or once did, is passed over.
func ownAdminToken(dir string, access policy.Access, l *ledger.Ledger, log *slog.Logger) (string, error) {
	token := strings.TrimSpace(os.Getenv(adminTokenVariable))
	digest := policy.DigestOf(token)
	_, isOperator := access.Operators[digest]
	_, isAgent := access.Agents[digest]
	known, err := ledger.Read(l, func(v *ledger.View) ([]ledger.KnownToken, error) { return v.KnownTokens() })
	wasListed := slices.ContainsFunc(known, func(t ledger.KnownToken) bool { return t.Hash == l.HashOfToken(digest) })
	switch {
	case err != nil:
		return "", err
	case token == "":
	case isOperator || isAgent || wasListed || token == ProxyToken():
		log.Warn(adminTokenVariable+" holds a token that an operator or an agent has or once had, and which gains nothing from that; the admin token is in a file", "file", filepath.Join(dir, adminTokenFile))
	default:
		return token, nil
	}
	token, err = readAdminToken(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return secret.CreateFile(filepath.Join(dir, adminTokenFile))
	}
	return token, err
}
