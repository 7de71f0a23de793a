//go:build integration

// Package integration tests the built binary with other real programs: Gitea, Mailpit, strace, nginx, and HTTP clients and SDKs.
// scripts/integration installs them and runs it. A program that is missing fails its test.
package integration

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed/shop"
)

func TestMain(m *testing.M) {
	shop.Main()
	status := testbed.Main(m)
	removeSharedPostgres()
	os.Exit(status)
}

// program looks first where scripts/install puts what it takes from conda-forge, and then in PATH.
func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(installed("conda", "bin", name))
	if err != nil {
		path, err = exec.LookPath(name)
	}
	if err != nil {
		t.Fatalf("%s is not installed; scripts/integration installs it and runs these tests", name)
	}
	return path
}

// python is Python 3.13 with the packages of requirements.txt. Their commands, such as localstripe, lie beside it.
func python(t *testing.T) string {
	t.Helper()
	path, err := exec.LookPath(installed("venv", "bin", "python"))
	if err != nil {
		t.Fatal("Python's packages are not installed; scripts/integration installs them and runs these tests")
	}
	return path
}

// installed is a path in the cache of scripts/install.
func installed(path ...string) string {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	return filepath.Join(cache, "idempotency-sidecar", filepath.Join(path...))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
