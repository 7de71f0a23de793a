package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestNoticesArriveAtLeastOnceAcrossARestart(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	var delivered sync.Map
	pager := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		var n struct{ ID, Event, Effect, Run, Reason string }
		if err := json.NewDecoder(r.Body).Decode(&n); err != nil || n.ID != r.Header.Get("Idempotency-Key") || n.Reason == "" || r.URL.RequestURI() != "/hook?k=SECRET" {
			t.Errorf("%s got the notice %+v: %v", r.URL, n, err)
		}
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		delivered.Store(n.Event+" "+n.Effect+" "+n.Run, true)
	})
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if strings.HasSuffix(r.URL.Path, "/refund") {
			testbed.Reply(w, http.StatusForbidden, `{}`)
		} else {
			adminFailFirst(w, r, n)
		}
	})
	s := testbed.New(t, api.Config(adminRoutes+"notify:\n  url: ${env.OPS_WEBHOOK}\n"))
	s.Env = []string{"OPS_WEBHOOK=" + pager.URL + "/hook?k=SECRET"}
	s.Serve()
	want := []string{
		"unknown " + s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "a").Effect() + " a",
		"stuck " + s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "b").Effect() + " b",
		"not-undone " + s.Call("POST", "/api/mails", `{}`, "Sidecar-Run", "c").Effect() + " c",
	}
	s.Call("POST", "/api/mails", `{}`, "Sidecar-Run", "d")
	s.Abort("b")
	s.Abort("c")
	s.Commit("d")
	testbed.Eventually(t, "a notice is tried again", func() bool { return len(pager.Seen("")) >= 2 })

	s.Kill()
	up.Store(true)
	s.Serve()
	for _, notice := range want {
		testbed.Eventually(t, notice+" arrives", func() bool {
			_, ok := delivered.Load(notice)
			return ok
		})
		delivered.Delete(notice)
	}
	delivered.Range(func(notice, _ any) bool {
		if !strings.Contains(strings.Join(want, "\n"), notice.(string)) {
			t.Errorf("nothing called for the notice %q", notice)
		}
		return true
	})
	if strings.Contains(s.Log(), "SECRET") {
		t.Error("the webhook's URL is in the log")
	}
}
