package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const reloadUndone = "routes: [{name: order, match: POST /orders, undo: {request: 'DELETE /orders/${response.body.id}'}}]"

func TestAChangedFileIsReloadedAndABadOneIsNot(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(""))
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "")

	// As Kubernetes does it: the file is replaced by a link.
	file := filepath.Join(s.Dir, "sidecar.yaml")
	startMust(t, os.WriteFile(file+".new", []byte("store: {min_free: 70MiB}\n"+api.Config(outcomesRoute)), 0o600))
	startMust(t, os.Symlink(file+".new", file+".link"))
	startMust(t, os.Rename(file+".link", file))
	testbed.Eventually(t, "it is reloaded", func() bool { return strings.Contains(s.Log(), `"reloaded"`) })
	if !strings.Contains(s.Log(), `only with a restart","settings":["store.min_free"]`) {
		t.Error("the log does not name what needs a restart")
	}
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")

	for n, bad := range []string{"", "upstreams: [", api.Config("routes: [{name: order, match: POST /orders, when: 1 +}]")} {
		s.Reload(bad)
		if got := strings.Count(s.Log(), "the config was not reloaded"); got != n+1 {
			t.Fatalf("%q: %d refusals are in the log", bad, got)
		}
		s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "replayed")
	}
	startMust(t, os.Remove(file))
	testbed.Eventually(t, "the missing file is reported", func() bool { return strings.Contains(s.Log(), "not a file that can be read") })
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "replayed")
	api.Saw(t, "POST /orders", "POST /orders")
}

func TestReloadsUnderLoadCauseNoDuplicate(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(outcomesRoute))
	const reloads, callers = 10, 4
	for round := range reloads {
		var calls sync.WaitGroup
		for range callers {
			calls.Go(func() {
				for n := range 5 {
					if a := s.Call("POST", "/api/orders", fmt.Sprint(round*5+n)); a.Status != http.StatusCreated {
						t.Errorf("got %+v", a)
					}
				}
			})
		}
		s.HangUp()
		calls.Wait()
		testbed.Eventually(t, "SIGHUP reloads", func() bool { return strings.Count(s.Log(), `"reloaded"`) == round+1 })
	}
	if n := len(api.Seen("")); n != reloads*5 {
		t.Errorf("the upstream saw %d calls", n)
	}
}

func TestAnEffectIsUndoneByItsOwnRouteAfterAReload(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(reloadUndone))
	s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	s.Reload(api.Config("routes: [{name: other, match: POST /other}]"))
	if run := s.Abort("r"); run.State != "undone" {
		t.Errorf("got %+v", run)
	}
	api.Saw(t, "POST /orders", "DELETE /orders/1")
}
