package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/backup"
	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestADefaultBackupOutlivesItsDataDirectory(t *testing.T) {
	t.Parallel()
	for name, serving := range map[string]bool{"through a running sidecar": true, "from the directory": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, file := startUsed(t), filepath.Join(t.TempDir(), "ledger.backup")
			if serving {
				s.Serve()
			}
			backupCommand(t, s, false, "secret is in "+file+".secret", "backup", file)
			if info, err := os.Stat(file + ".secret"); err != nil || info.Mode().Perm() != 0o600 {
				t.Fatalf("the copy of the secret is %v (error: %v), want mode 0600", info, err)
			}
			s.Kill()
			startMust(t, os.RemoveAll(s.DataDir()))
			backupCommand(t, s, false, "secret was taken from", "restore", file)
			startReplays(t, s)
		})
	}
}

func TestASecretFromTheVariableIsNotCopied(t *testing.T) {
	t.Parallel()
	s, dir := startUsed(t, "SIDECAR_SECRET=a secret that is kept somewhere else"), t.TempDir()
	backupCommand(t, s, false, "needs SIDECAR_SECRET too", "backup", filepath.Join(dir, "one"))
	s.Serve()
	s.Env = nil
	backupCommand(t, s, false, "could not be copied from here", "backup", filepath.Join(dir, "two"))
	if files, err := os.ReadDir(dir); len(files) != 2 {
		t.Errorf("the folder has %v (error: %v)", files, err)
	}
}

func TestNoSecretIsReplacedByAnotherLedgers(t *testing.T) {
	t.Parallel()
	first, second, file := startUsed(t), startUsed(t), filepath.Join(t.TempDir(), "ledger.backup")
	backupCommand(t, first, false, "records", "backup", file)
	backupCommand(t, second, true, "not this ledger's secret", "backup", file)
	backupCommand(t, second, true, "not this backup's secret", "restore", file)
	startReplays(t, second)

	fromVariable := startUsed(t, "SIDECAR_SECRET=a secret that is kept somewhere else")
	fromVariable.Env = nil
	backupCommand(t, fromVariable, true, "already has a ledger", "restore", file)
	if _, err := os.Stat(filepath.Join(fromVariable.DataDir(), "secret")); err == nil {
		t.Error("a refused restore left its secret with another ledger")
	}

	startMust(t, os.RemoveAll(first.DataDir()))
	backupCommand(t, first, false, "Restored", "restore", file)
	startReplays(t, first)
}

func TestABackupRemovesWhatAKilledOneLeft(t *testing.T) {
	t.Parallel()
	s, dir := startUsed(t), t.TempDir()
	stalled := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, backup.Magic+"1\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(stalled.Close)
	slow := exec.CommandContext(t.Context(), testbed.Binary(), "backup", filepath.Join(dir, "monday"))
	slow.Dir, slow.Env = s.Dir, launch.Environ("SIDECAR_ADMIN_LISTEN="+strings.TrimPrefix(stalled.URL, "http://"))
	startMust(t, slow.Start())
	hidden := func() []string {
		found, _ := filepath.Glob(filepath.Join(dir, ".*"))
		return found
	}
	testbed.Eventually(t, "it has begun to write", func() bool {
		content, _ := os.ReadFile(strings.Join(hidden(), ""))
		return bytes.HasPrefix(content, []byte(backup.Magic))
	})
	backupCommand(t, s, false, "records", "backup", filepath.Join(dir, "tuesday"))
	if len(hidden()) != 1 {
		t.Error("the file of a backup that is under way was removed")
	}
	startMust(t, slow.Process.Kill())
	_ = slow.Wait()
	backupCommand(t, s, false, "records", "backup", filepath.Join(dir, "wednesday"))
	if left := hidden(); len(left) > 0 {
		t.Errorf("%v is still there", left)
	}
}
