package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const backupRoutes = `
routes:
  - name: order
    match: POST /orders
    key: [request.body.ref]
    undo: {request: "DELETE /orders/${response.body.id}"}
`

func backupOrder(s *testbed.Sidecar, ref any, headers ...string) testbed.Answer {
	return s.Call("POST", "/api/orders", fmt.Sprintf(`{"ref":"%v"}`, ref), headers...)
}

func backupCommand(t *testing.T, s *testbed.Sidecar, fails bool, want string, args ...string) {
	t.Helper()
	if out, err := s.Command(args...); (err != nil) != fails || !strings.Contains(out, want) {
		t.Fatalf("%v: want %q and failure=%t, got %v\n%s", args, want, fails, err, out)
	}
}

// heirOf has the config and the secret of s, and no ledger.
func heirOf(t *testing.T, s *testbed.Sidecar, config string) *testbed.Sidecar {
	t.Helper()
	secret, err := os.ReadFile(filepath.Join(s.DataDir(), "secret"))
	startMust(t, err)
	heir := testbed.New(t, config)
	heir.Env = []string{"SIDECAR_SECRET=" + strings.TrimSpace(string(secret))}
	return heir
}

func TestABackupUnderLoadHoldsEveryCallAnsweredBeforeIt(t *testing.T) {
	t.Parallel()
	api, file := testbed.NewUpstream(t, testbed.Created), filepath.Join(t.TempDir(), "ledger.backup")
	s := testbed.Start(t, api.Config(backupRoutes))
	var answered atomic.Int64
	var enough atomic.Bool
	var load sync.WaitGroup
	load.Go(func() {
		for n := int64(0); !enough.Load() && backupOrder(s, n).Outcome() == "executed"; n = answered.Add(1) {
		}
	})
	testbed.Eventually(t, "the ledger fills", func() bool { return answered.Load() > 300 })
	before := answered.Load()
	backupCommand(t, s, false, "records", "backup", file)
	enough.Store(true)
	load.Wait()

	heir, sent := heirOf(t, s, api.Config(backupRoutes)), len(api.Seen(""))
	backupCommand(t, heir, false, "Restored and checked", "restore", file)
	heir.Serve()
	for n := range before {
		if got := backupOrder(heir, n).Is(t, 201, "replayed"); got.Body != fmt.Sprintf(`{"id":%d}`, n+1) {
			t.Fatalf("order %d is replayed as %s", n, got.Body)
		}
	}
	if now := len(api.Seen("")); now != sent {
		t.Errorf("%d calls were sent again", now-sent)
	}
}

func TestARestoredRunWaitsForAPerson(t *testing.T) {
	t.Parallel()
	every, file := testbed.NewEveryState(t), filepath.Join(t.TempDir(), "ledger.backup")
	s := testbed.Start(t, every.Config())
	every.Fill(t, s)
	backupCommand(t, s, false, "records", "backup", file) // with no sidecar up
	heir, writes := heirOf(t, s, every.Config()), func() int { return len(every.Seen("POST")) + len(every.Seen("DELETE")) }
	backupCommand(t, heir, false, "9 unfinished run(s) are stuck", "restore", file)
	sent := writes()
	heir.Serve()
	for run, want := range map[string]string{"committed": "committed", "undone": "undone", "done": "stuck", "undoing": "stuck", "deferred": "stuck"} {
		if got := heir.Run(run); got.State != want || want == "stuck" && !strings.Contains(got.Reason, "restored from a backup") {
			t.Errorf("the run is %+v, want it %s", got, want)
		}
	}
	call := func(ref string) testbed.Answer {
		return backupOrder(heir, ref, "Sidecar-Run", "done", "Authorization", "Bearer key")
	}
	call("done").Is(t, 201, "replayed")
	call("new").IsProblem(t, 409, "run-closed")
	heir.Call("POST", "/_sidecar/runs/done/abort", "").IsProblem(t, 409, "run-closed")
	heir.Call("POST", "/_sidecar/runs/deferred/commit", "").IsProblem(t, 409, "run-closed")
	backupCommand(t, heir, true, "with force", "runs", "retry", "undoing")
	if writes() != sent {
		t.Fatal("something was sent before a person had looked")
	}

	for _, run := range []string{"done", "large", "rejected", "unknown", "sending", "held", "deferred"} {
		backupCommand(t, heir, false, "open", "runs", "retry", "--force", run)
	}
	if ended := heir.Abort("done"); ended.State != "undone" || len(every.Seen("DELETE /orders/done")) != 1 {
		t.Errorf("the reopened run ended as %+v", ended)
	}
	for want := range 2 {
		backupCommand(t, heir, true, "stuck", "runs", "retry", "--force", "stuck")
		if again := len(every.Seen("DELETE /orders/stuck")) - 1; again != want {
			t.Errorf("after %d retries the stuck undo was tried %d times more", want+1, again)
		}
	}
	backupCommand(t, heir, false, "undone", "effects", "resolve", heir.Run("undoing").Effects[0].ID, "--as", "undone", "--reason", "seen there")
	backupCommand(t, heir, false, "undone", "runs", "retry", "--force", "undoing")
	if len(every.Seen("DELETE /orders/undoing")) != 1 {
		t.Error("an undo that a person had seen was sent again")
	}
}

func TestARestoreRefusesWhatItCannotTrust(t *testing.T) {
	t.Parallel()
	api, file := testbed.NewUpstream(t, testbed.Created), filepath.Join(t.TempDir(), "ledger.backup")
	s := testbed.Start(t, api.Config(backupRoutes))
	backupOrder(s, "a", "Authorization", "Bearer hunter2").Is(t, 201, "executed")
	backupCommand(t, s, true, "is not a backup", "backup", "sidecar.yaml")
	backupCommand(t, s, false, "records", "backup", file)
	backupCommand(t, s, false, "records", "backup", file)
	whole, err := os.ReadFile(file)
	startMust(t, err)
	if strings.Contains(string(whole), "hunter2") {
		t.Error("the backup has a credential")
	}

	heir, content := heirOf(t, s, api.Config(backupRoutes)), string(whole)
	for bad, want := range map[string]string{
		"": "not a sidecar's backup", "routes: []\n": "not a sidecar's backup",
		content[:len(content)/2]: "cut off", content[:len(content)-1]: "cut off", content[:len(content)-41]: "cut off", content + "\n": "damaged",
		strings.Replace(content, "/orders", "/others", 1):  "damaged",
		strings.Replace(content, "format ", "format 9", 1): "run a newer sidecar",
	} {
		startMust(t, os.WriteFile(file+".bad", []byte(bad), 0o600))
		backupCommand(t, heir, true, want, "restore", file+".bad")
	}
	heir.Env = []string{"SIDECAR_SECRET=another secret, as long as it should be"}
	backupCommand(t, heir, true, "does not match", "restore", file)
	heir.Env = nil
	startMust(t, os.Remove(file+".secret"))
	backupCommand(t, heir, true, "needs the secret", "restore", file)
	backupCommand(t, heir, true, "there is no ledger", "backup", file)
	if _, err := os.Stat(heir.DataDir()); err == nil {
		t.Error("a refused command made the data directory")
	}

	backupOrder(s, "b").Is(t, 201, "executed")
	backupCommand(t, s, true, "in use", "restore", file)
	startMust(t, s.Stop())
	backupCommand(t, s, true, "already has a ledger", "restore", file)
	s.Serve()
	backupOrder(s, "b").Is(t, 201, "replayed")
}
