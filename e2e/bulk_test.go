package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// bulkBank refuses refunds until it is mended, and counts those that it makes by their path.
type bulkBank struct {
	*testbed.Upstream
	mended  atomic.Bool
	mu      sync.Mutex
	refunds map[string]int
}

func newBulkBank(t *testing.T) *bulkBank {
	b := &bulkBank{refunds: map[string]int{}}
	b.Upstream = testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if strings.HasSuffix(r.URL.Path, "/refund") {
			if !b.mended.Load() {
				testbed.Reply(w, http.StatusForbidden, `{}`)
				return
			}
			b.mu.Lock()
			defer b.mu.Unlock()
			b.refunds[r.URL.Path]++
		}
		testbed.Created(w, r, n)
	})
	return b
}

func (b *bulkBank) refundedOnce(t *testing.T, charges int) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	for path, n := range b.refunds {
		if n != 1 {
			t.Errorf("%s was made %d times", path, n)
		}
	}
	if len(b.refunds) != charges {
		t.Errorf("%d charges were refunded, want %d", len(b.refunds), charges)
	}
}

func TestAThousandStuckRunsAreRetriedByOneCommand(t *testing.T) {
	t.Parallel()
	bank := newBulkBank(t)
	s := testbed.Start(t, bank.Config(adminRoutes))
	var agents sync.WaitGroup
	for agent := range 20 {
		agents.Go(func() {
			for i := range 50 {
				s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", fmt.Sprint("order-", agent, "-", i))
			}
		})
	}
	agents.Wait()
	commandFails(t, s, []string{"runs", "abort", "--all", "--state", "open"}, "Runs: 1000 stuck", "need a person: 1000")
	commandFails(t, s, []string{"runs", "retry", "order-0-0"}, `"order-0-0" is stuck, and needs a person`)

	bank.mended.Store(true)
	commandShows(t, s, []string{"runs", "retry", "--all", "--dry-run"}, "order-19-49 +stuck", "Runs to retry: 1000. Nothing was changed")
	bank.refundedOnce(t, 0)
	began := time.Now()
	commandShows(t, s, []string{"runs", "retry", "--all", "--by", "ann", "--reason", "mended"}, "100 of 1000: 100 undone", "1000 of 1000", "Runs: 1000 undone")
	t.Log("the retry took", time.Since(began))
	bank.refundedOnce(t, 1000)
	commandShows(t, s, []string{"runs", "show", "order-7-7"}, "retried by admin for ann: mended")
	commandShows(t, s, []string{"runs", "retry", "--all"}, "No run fits")
}

func TestAdminBulkRequestsKeepToTheirFilter(t *testing.T) {
	t.Parallel()
	bank := newBulkBank(t)
	s := testbed.Start(t, bank.Config(adminRoutes))
	for run, paths := range map[string]string{"charged": "charges", "both": "mails charges", "mailed": "mails", "final": "charges"} {
		for path := range strings.FieldsSeq(paths) {
			s.Call("POST", "/api/"+path, `{}`, "Sidecar-Run", run).Is(t, http.StatusCreated, "executed")
		}
	}
	s.Commit("final")
	a := adminOf(t, s)
	for _, body := range []string{
		``, `{}`, `null`, `{"reason":"all"}`, `{"state":"","route":"","runs":null}`, `{"older_than":"0s"}`, `{"older_than":"-1h"}`, `{"older_than":"3"}`,
		`{"state":"committed"}`, `{"stat":"idle"}`, `{"state":"open","dry_run":true}`, `{"state":"open","cursor":"?"}`,
	} {
		a.call("POST", "/v1/runs/abort", body).IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	a.call("POST", "/v1/runs/retry", `{"force":true}`).IsProblem(t, http.StatusBadRequest, "bad-request")
	for args, want := range map[string]string{
		"abort --all": "needs a filter", "abort --all --state=open --route=": "--route is empty", "abort both --all": "not both", "abort both --route mail": "only with --all",
		"retry --all --force": "does not go with --all", "retry both --dry-run": "only with --all",
	} {
		commandFails(t, s, strings.Fields("runs "+args), want)
	}
	for body, want := range map[string]int{
		`{"state":"open"}`: 3, `{"route":"charge"}`: 2, `{"route":"none"}`: 0, `{"older_than":"1ms"}`: 3, `{"older_than":"7d"}`: 0, `{"state":"idle"}`: 0,
		`{"runs":[]}`: 0, `{"route":"mail","runs":["both","both","charged","final","absent"]}`: 1,
	} {
		if got := adminOK[admin.BulkReport](a, "POST", "/v1/runs/abort?dry_run=true", body); len(got.Runs) != want {
			t.Errorf("%s selects %+v", body, got.Runs)
		}
	}
	commandShows(t, s, []string{"runs", "abort", "--all", "--route", "charge", "--dry-run"}, "both +open .* 1 leave, 1 undo", "Runs to abort: 2")
	if refunds := len(bank.Seen("POST /charges/")); refunds != 0 {
		t.Fatalf("%d refunds were sent before any abort", refunds)
	}

	adminOK[admin.BulkReport](a, "POST", "/v1/runs/abort?wait=60s", `{"route":"charge"}`)
	// A retry of a run is also that of its rollback, whose end decides the exit status.
	s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "partly", "Sidecar-Savepoint", "part").Is(t, http.StatusCreated, "executed")
	s.Rollback("partly", "part")
	commandFails(t, s, []string{"runs", "retry", "partly"}, "is stuck, and needs a person")
	bank.mended.Store(true)
	commandShows(t, s, []string{"runs", "retry", "--all"}, "both +undone .* not undone: 1", "Runs: 3 undone")
	bank.refundedOnce(t, 3)
	if got := s.Run("mailed").State + s.Run("partly").State; got != "openopen" {
		t.Errorf("the other runs are %s", got)
	}
}
