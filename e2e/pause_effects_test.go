package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func pauseCommand(t *testing.T, s *testbed.Sidecar, succeeds bool, command, want string) {
	t.Helper()
	if out, err := s.Command(strings.Fields(command)...); succeeds != (err == nil) || !strings.Contains(out, want) {
		t.Fatalf("%s: want %q; got %v and %s", command, want, err, out)
	}
}

func TestAPauseStopsOnlyWhatCouldMakeAnEffectAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		switch {
		case r.URL.Path == "/lost" && r.Method == http.MethodPost, r.URL.Path == "/keyed" && n == 4:
			testbed.Drop(w, r, n)
		case r.Method == http.MethodDelete:
			w.WriteHeader(http.StatusNoContent)
		default:
			testbed.Created(w, r, n)
		}
	})
	s := testbed.Start(t, api.Config(`
routes:
  - {name: order, match: POST /orders, undo: {request: "DELETE /orders/${response.body.id}"}}
  - {name: mail, match: POST /mails, defer: true}
  - {name: keyed, match: POST /keyed, upstream_key: {header: Idempotency-Key, ttl: 24h}}
  - {name: search, match: POST /search, read: true}
  - {name: lost, match: POST /lost, lookup: {request: GET /lost, found: "lookup.body.id > 4", settle: 1h}}
`))
	post := func(path, run string) testbed.Answer { return s.Call("POST", "/api"+path, `{}`, "Sidecar-Run", run) }
	post("/orders", "kept").Is(t, http.StatusCreated, "executed")
	post("/orders", "failed").Is(t, http.StatusCreated, "executed")
	post("/search", "kept")
	post("/keyed", "unsure").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	post("/lost", "unsure").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	post("/mails", "kept").Is(t, http.StatusAccepted, "deferred")

	pauseCommand(t, s, true, "pause --reason looping", "everything")
	s.Crash()
	pauseCommand(t, s, true, "pauses", "looping")
	if refused := post("/orders", "new").IsProblem(t, http.StatusServiceUnavailable, "paused"); refused.Header.Get("Retry-After") == "" {
		t.Error("the refusal has no Retry-After")
	}
	post("/mails", "new").IsProblem(t, http.StatusServiceUnavailable, "paused")
	post("/keyed", "unsure").IsProblem(t, http.StatusServiceUnavailable, "paused")
	post("/orders", "kept").Is(t, http.StatusCreated, "replayed")
	if recovered := post("/lost", "unsure"); recovered.Status >= http.StatusBadRequest {
		t.Errorf("a lookup did not go on: %+v", recovered)
	}
	post("/search", "new").Is(t, http.StatusCreated, "executed")
	if run := s.Abort("failed"); run.State != "undone" {
		t.Errorf("an undo did not go on: %+v", run)
	}
	s.Call("POST", "/_sidecar/runs/new/commit", "").IsProblem(t, http.StatusConflict, "run-incomplete")
	if waiting := s.Call("POST", "/_sidecar/runs/kept/commit?wait=100ms", "").Is(t, http.StatusAccepted, ""); !strings.Contains(waiting.Body, "lifts the pause") {
		t.Errorf("the commit does not say what it waits for: %s", waiting.Body)
	}
	count := func() [3]int {
		return [3]int{len(api.Seen("POST /orders")), len(api.Seen("POST /mails")), len(api.Seen("POST /keyed"))}
	}
	if got := count(); got != [3]int{2, 0, 1} {
		t.Fatalf("during the pause, the upstream has had %v orders, mails and keyed calls", got)
	}

	pauseCommand(t, s, true, "resume", "Nothing is paused")
	post("/orders", "new").Is(t, http.StatusCreated, "executed")
	post("/keyed", "unsure").Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/_sidecar/runs/kept/commit?wait=60s", "").Is(t, http.StatusOK, "")
	if count() != [3]int{3, 1, 2} {
		t.Errorf("after the resume, the counts are %v", count())
	}
}

func TestAPauseHoldsJustItsUpstreamOrRouteAndRefusesAMistake(t *testing.T) {
	t.Parallel()
	api, other := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
	config := api.Config("  other: {url: " + other.URL + `}
defaults: {key: none}
routes:
  - {name: order, id: first-name, upstream: api, match: POST /orders}
  - {name: mail, upstream: api, match: POST /mails}
  - {name: note, upstream: other, match: POST /notes}
`)
	s := testbed.Start(t, config)
	paused := func(want string) {
		t.Helper()
		var got []string
		for _, path := range []string{"/api/orders", "/api/mails", "/other/notes"} {
			if s.Call("POST", path, `{}`).Code() == "paused" {
				got = append(got, path)
			}
		}
		if strings.Join(got, " ") != want {
			t.Fatalf("%q are paused, want %q", got, want)
		}
	}
	pauseCommand(t, s, false, "pause --route ordr", `no route "ordr"`)
	pauseCommand(t, s, false, "pause --upstream shop", `no upstream "shop"`)
	pauseCommand(t, s, false, "resume --route=", "is empty")
	paused("")
	pauseCommand(t, s, true, "pause --route order", "route first-name")
	paused("/api/orders")
	pauseCommand(t, s, true, "pause --upstream api", "upstream api")
	paused("/api/orders /api/mails")
	pauseCommand(t, s, false, "resume --route mail", "upstream api is paused")
	pauseCommand(t, s, true, "resume --upstream api", "route first-name")
	paused("/api/orders")
	if orders, mails, notes := len(api.Seen("POST /orders")), len(api.Seen("POST /mails")), len(other.Seen("")); orders != 1 || mails != 3 || notes != 4 {
		t.Errorf("there were %d orders, %d mails and %d notes", orders, mails, notes)
	}
	s.Reload("mode: observe\n" + config)
	pauseCommand(t, s, false, "pause", "observe mode")
}
