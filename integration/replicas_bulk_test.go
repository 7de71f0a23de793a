//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func bulkRetryOnTwoReplicas(t *testing.T, db *postgres) {
	const runs = 150 // more than one page
	var mended atomic.Bool
	api := gate{Upstream: testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodDelete && !mended.Load() {
			testbed.Reply(w, http.StatusForbidden, `{}`)
			return
		}
		testbed.Created(w, r, n)
	})}
	fleet, _ := db.fleet(t, 2, api.Config(replicaRoutes))
	for n := range runs {
		order(fleet[n%2], "/holds", fmt.Sprint(4000+n), "Sidecar-Run", fmt.Sprint("run-", n)).Is(t, 201, "executed")
	}
	if out := command(t, fleet[1], "effects", "list", "--search", "#4000"); !strings.Contains(out, "request.body.order") {
		t.Errorf("a search did not find the other replica's order:\n%s", out)
	}
	if out, _ := fleet[0].Command("runs", "abort", "--all", "--state", "open"); !strings.Contains(out, fmt.Sprintf("Runs: %d stuck", runs)) {
		t.Fatalf("the abort did not leave every run stuck:\n%s", out)
	}
	api.counts(t, "DELETE /holds/", runs)

	mended.Store(true)
	var operators sync.WaitGroup
	for _, replica := range fleet {
		operators.Go(func() {
			if out, err := replica.Command("runs", "retry", "--all"); err != nil {
				t.Errorf("a run that the other command retried first must be skipped, but this one ended with %v:\n%s", err, out)
			}
		})
	}
	operators.Wait()
	testbed.Eventually(t, "every run is undone", func() bool {
		return strings.Count(command(t, fleet[0], "runs", "list", "--state", "undone", "--limit", "200"), "run-") == runs
	})
	tries := map[string]int{}
	for _, request := range api.Seen("DELETE /holds/") {
		tries[request.Line]++
	}
	for line, n := range tries {
		if n != 2 {
			t.Errorf("%s was sent %d times, want one refused try and one retry", line, n)
		}
	}
	api.counts(t, "DELETE /holds/", 2*runs)
}
