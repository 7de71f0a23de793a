//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// The tests start Temporal's development server, and kill its workers.
func TestTemporal(t *testing.T) {
	t.Parallel()
	path := []string{filepath.Dir(testbed.Binary()), filepath.Dir(program(t, "temporal")), os.Getenv("PATH")}
	env := []string{"PATH=" + strings.Join(path, ":")}
	t.Log(withFrameworks(t, "autogen", env, "-m", "pytest", "-q", "adapters/python/tests/test_temporal.py"))
}
