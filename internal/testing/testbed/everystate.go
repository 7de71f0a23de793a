package testbed

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// The upstream's url is fixed, since a ledger keeps it with each route.
const everyStateConfig = `
upstreams:
  api: {url: "http://shop.test", dial: "%s"}
defaults: {ttl: 36500d, key: [request.body.ref], wait: 100ms}
runs: {idle: 36500d}
routes:
  - name: order
    match: POST /orders
    lookup: {request: "GET /orders/${request.body.ref}", found: lookup.status == 200, status: 201}
    undo: {request: "DELETE /orders/${response.body.ref}"}
  - {name: payout, match: POST /payouts, approval: {timeout: 36500d}}
  - {name: mail, match: POST /mails, defer: true}
`

// EveryState makes a ledger with an effect in each state, and later shows that each of them still works.
type EveryState struct {
	*Upstream
	mended atomic.Bool
}

// NewEveryState starts its upstream.
func NewEveryState(t testing.TB) *EveryState {
	e := &EveryState{}
	e.Upstream = NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		body := struct{ Ref string }{strings.TrimPrefix(r.URL.Path, "/orders/")}
		_ = json.NewDecoder(r.Body).Decode(&body)
		switch call := r.Method + " " + body.Ref; {
		case r.Header.Get("Authorization") != "Bearer key":
			Reply(w, http.StatusUnauthorized, `{}`)
		case r.Method == http.MethodGet && e.mended.Load():
			Reply(w, http.StatusOK, everyStateAnswer(body.Ref))
		case e.mended.Load():
			Reply(w, http.StatusCreated, everyStateAnswer(body.Ref))
		case call == "POST sending", call == "DELETE undoing":
			<-r.Context().Done()
		case call == "POST unknown", r.Method == http.MethodGet:
			Drop(w, r, n)
		case call == "POST rejected", call == "DELETE stuck":
			Reply(w, http.StatusBadRequest, `{}`)
		default:
			Reply(w, http.StatusCreated, everyStateAnswer(body.Ref))
		}
	})
	return e
}

// everyStateAnswer is long for one effect, so that it lies apart from its record.
func everyStateAnswer(ref string) string {
	if ref == "large" {
		return fmt.Sprintf(`{"ref":%q,"filler":%q}`, ref, strings.Repeat("x", 9000))
	}
	return fmt.Sprintf(`{"ref":%q}`, ref)
}

// Config is the sidecar's.
func (e *EveryState) Config() string {
	return fmt.Sprintf(everyStateConfig, strings.TrimPrefix(e.URL, "http://"))
}

// Each effect has a run of its own name.
func (e *EveryState) call(s *Sidecar, path, ref string) Answer {
	return s.Call("POST", "/api"+path, fmt.Sprintf(`{"ref":%q}`, ref), "Sidecar-Run", ref, "Authorization", "Bearer key")
}

// Fill ends with the sidecar killed in the middle of a send and of an undo.
func (e *EveryState) Fill(t testing.TB, s *Sidecar) {
	t.Helper()
	for _, ref := range []string{"done", "large", "committed", "undone", "stuck", "undoing"} {
		e.call(s, "/orders", ref).Is(t, http.StatusCreated, "executed")
	}
	e.call(s, "/orders", "rejected").Is(t, http.StatusBadRequest, "rejected")
	e.call(s, "/orders", "unknown").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	e.call(s, "/payouts", "held").IsProblem(t, http.StatusConflict, "approval-pending")
	e.call(s, "/mails", "deferred").Is(t, http.StatusAccepted, "deferred")
	s.Commit("committed")
	s.Abort("undone")
	s.Abort("stuck")
	s.Call("POST", "/_sidecar/runs/undoing/abort", "").Is(t, http.StatusAccepted, "")
	go e.call(s, "/orders", "sending")
	Eventually(t, "a send and an undo are under way", func() bool {
		return len(e.Seen("DELETE /orders/undoing")) > 0 && slices.ContainsFunc(e.Seen("POST"), func(s Seen) bool { return strings.Contains(s.Body, "sending") })
	})
	for _, state := range []string{"held", "sending", "done", "rejected", "unknown", "undoing", "undone", "stuck"} {
		if got := s.Run(state).Effects[0].State; got != state {
			t.Fatalf("the effect that should be %s is %s", state, got)
		}
	}
	s.Kill()
}

// Use starts the sidecar, and takes every effect on from where Fill left it.
func (e *EveryState) Use(t testing.TB, s *Sidecar) {
	t.Helper()
	e.mended.Store(true)
	before := len(e.Seen(""))
	s.Serve()
	run := func(args ...string) {
		t.Helper()
		if out, err := s.Command(args...); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	for _, ref := range []string{"done", "large", "committed", "unknown", "sending"} {
		var got Answer
		Eventually(t, ref+" is not in flight", func() bool {
			got = e.call(s, "/orders", ref)
			return got.Code() != "in-flight"
		})
		if got.Status != http.StatusCreated || got.Body != everyStateAnswer(ref) || got.Header.Get("Idempotent-Replayed") != "true" {
			t.Errorf("the retry of %s got %d %s %.200s", ref, got.Status, got.Outcome(), got.Body)
		}
	}
	e.call(s, "/orders", "undone").IsProblem(t, http.StatusConflict, "run-closed")
	e.call(s, "/orders", "rejected").Is(t, http.StatusCreated, "executed")
	run("effects", "approve", s.Run("held").Effects[0].ID)
	e.call(s, "/payouts", "held").Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/_sidecar/runs/deferred/commit?wait=60s", "").Is(t, http.StatusOK, "")
	run("runs", "retry", "stuck")
	want := []string{`POST /orders {"ref":"rejected"}`, `POST /payouts {"ref":"held"}`, `POST /mails {"ref":"deferred"}`}
	for _, ref := range []string{"done", "large", "unknown", "sending", "stuck", "undoing"} {
		if s.Abort(ref).State == "stuck" && (ref == "unknown" || ref == "sending") { // the lookup goes by content, so a person vouches for what it found
			run("runs", "retry", "--force", ref)
		}
		if ended := s.Abort(ref); ended.State != "undone" || len(ended.NotUndone) > 0 {
			t.Errorf("the abort of %s gave %+v", ref, ended)
		}
		want = append(want, "DELETE /orders/"+ref+" ")
	}
	var got []string
	for _, seen := range e.Seen("")[before:] {
		if !strings.HasPrefix(seen.Line, "GET") {
			got = append(got, seen.Line+" "+seen.Body)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the upstream saw %q, want %q", got, want)
	}
}
