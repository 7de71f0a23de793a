package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	plainRefundRoute = "routes:\n  - {name: refund, match: POST /refunds}\n"
	firstRefund      = `{"charge":"ch_1","amount":200,"note":"Refund for the cancelled night"}`
	rewordedRefund   = `{"charge":"ch_1","amount":200,"note":"Refunding the night that was cancelled"}`
)

func inRunAttempt(run, attempt string, more ...string) []string {
	return append([]string{"Sidecar-Run", run, "Sidecar-Attempt", attempt}, more...)
}

// refusedRefund makes a refund in run "r", and a reworded retry that is refused. It gives the first one's effect.
func refusedRefund(t *testing.T, s *testbed.Sidecar, headers ...string) string {
	t.Helper()
	first := s.Call("POST", "/api/refunds", firstRefund, inRunAttempt("r", "1", headers...)...).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/refunds", rewordedRefund, inRunAttempt("r", "2", headers...)...).IsProblem(t, http.StatusConflict, "possible-duplicate")
	return first.Effect()
}

func TestEffectsRepeatLetsOneCallThrough(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(plainRefundRoute))
	place := []string{"Sidecar-Step", "tools:7", "Sidecar-Scope", "turn-1"}
	first := refusedRefund(t, s, place...)
	commandShows(t, s, []string{"effects", "show", first}, `Scope +turn-1`, `possible duplicate .* in other words`,
		`body.note +"Refund for the cancelled night" +"Refunding the night that was cancelled" +reworded`, "sidecar effects repeat "+first)

	commandShows(t, s, []string{"effects", "repeat", first, "--by", "ann", "--reason", "two nights"}, "^One repeat of effect "+first+" is allowed")
	commandShows(t, s, []string{"effects", "repeat", first, "--by", "bob"}, "^Nothing has changed.* has not been made yet")
	if out := commandShows(t, s, []string{"effects", "show", first}, `Repeat +allowed`, "repeat allowed by admin for ann: two nights"); strings.Contains(out, "bob") {
		t.Errorf("the second command is on record:\n%s", out)
	}
	api.Saw(t, "POST /refunds")

	s.Crash()
	second := s.Call("POST", "/api/refunds", rewordedRefund, inRunAttempt("r", "3", place...)...).Is(t, http.StatusCreated, "executed").Effect()
	commandShows(t, s, []string{"effects", "repeat", first}, "^Nothing has changed.* by effect "+second)
	s.Call("POST", "/api/refunds", `{"charge":"ch_1","amount":200,"note":"The cancelled night is refunded"}`, inRunAttempt("r", "4", place...)...).
		IsProblem(t, http.StatusConflict, "possible-duplicate")
	commandShows(t, s, []string{"effects", "show", first}, `Repeat +made, as effect `+second)
	commandShows(t, s, []string{"effects", "show", second}, `Repeat of +`+first)
	api.Saw(t, "POST /refunds", "POST /refunds")
}

func TestTheAdminAPIAllowsARepeatOnlyOfWhatWasSeenAndHappened(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.URL.Path == "/lost" {
			testbed.Drop(w, r, n)
		}
		testbed.Created(w, r, n)
	})
	s := testbed.Start(t, api.Config(plainRefundRoute+"  - {name: lost, match: POST /lost}\n"))
	operator, first := adminOf(t, s), refusedRefund(t, s)
	unknown := s.Call("POST", "/api/lost", `{}`).Effect()
	seen := adminOK[admin.EffectDetail](operator, "GET", "/v1/effects/"+first, "")
	if line := seen.Repeats.Lines[0]; !seen.CanRepeat || !strings.Contains(line.Why, "in other words") || len(line.Differences) != 1 || line.Differences[0].Why != "reworded" {
		t.Errorf("the effect is %+v, with the line %+v", seen, line)
	}

	operator.call("POST", "/v1/effects/"+unknown+"/repeat", "").IsProblem(t, http.StatusConflict, "wrong-state")
	operator.call("POST", "/v1/effects/none/repeat", "").IsProblem(t, http.StatusNotFound, "not-found")
	operator.call("POST", "/v1/effects/"+first+"/repeat", `{"times":2}`).IsProblem(t, http.StatusBadRequest, "bad-request")
	operator.call("POST", "/v1/effects/"+first+"/repeat", fmt.Sprintf(`{"version":%d}`, seen.Version+1)).IsProblem(t, http.StatusConflict, "wrong-state")
	s.Call("POST", "/api/refunds", rewordedRefund, inRunAttempt("r", "2")...).IsProblem(t, http.StatusConflict, "possible-duplicate")

	if report := adminOK[admin.RepeatReport](operator, "POST", "/v1/effects/"+first+"/repeat", fmt.Sprintf(`{"version":%d}`, seen.Version)); !report.Changed {
		t.Errorf("the report is %+v", report)
	}
	if now := adminOK[admin.EffectDetail](operator, "GET", "/v1/effects/"+first, ""); now.CanRepeat || !now.RepeatAllowed {
		t.Errorf("the effect is %+v", now)
	}
	s.Call("POST", "/api/refunds", rewordedRefund, inRunAttempt("r", "2")...).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /refunds", "POST /lost", "POST /refunds")
}

func TestAnAgentAllowsARepeatInItsOwnRunOnly(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(plainRefundRoute))
	first := refusedRefund(t, s)
	const repeat = "/_sidecar/runs/r/repeat"
	body := fmt.Sprintf(`{"effect":%q,"by":"ann","reason":"she said so"}`, first)
	s.Call("POST", "/_sidecar/runs/other/repeat", body).IsProblem(t, http.StatusNotFound, "not-found")
	s.Call("POST", repeat, body, "Origin", "http://localhost").IsProblem(t, http.StatusUnauthorized, "unauthorized")
	s.Call("POST", repeat+"?dry_run=true", body).IsProblem(t, http.StatusBadRequest, "bad-request")
	for _, bad := range []string{"", "{}", `{"effect":7}`, body + "{}", fmt.Sprintf(`{"effect":%q,"times":2}`, first)} {
		s.Call("POST", repeat, bad).IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	if detail := s.Call("GET", repeat, "").IsProblem(t, http.StatusNotFound, "not-found").Body; !strings.Contains(detail, "/repeat") || !strings.Contains(detail, "/summary") {
		t.Errorf("a wrong request is told %s", detail)
	}
	s.Call("POST", "/api/refunds", rewordedRefund, inRunAttempt("r", "2")...).IsProblem(t, http.StatusConflict, "possible-duplicate")

	var allowed, again admin.RepeatReport
	s.Call("POST", repeat, body).Is(t, http.StatusOK, "").Decode(t, &allowed)
	second := s.Call("POST", "/api/refunds", rewordedRefund, inRunAttempt("r", "2")...).Is(t, http.StatusCreated, "executed").Effect()
	s.Call("POST", repeat, body).Is(t, http.StatusOK, "").Decode(t, &again)
	if !allowed.Changed || again.Changed || again.RepeatedBy != second {
		t.Errorf("the reports are %+v and %+v", allowed, again)
	}
	commandShows(t, s, []string{"effects", "show", first}, "repeat allowed by agent for ann: she said so")
	api.Saw(t, "POST /refunds", "POST /refunds")
}

func TestResolvingADoneEffectAsUndoneFreesItsKey(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes:\n  - {name: hire, match: POST /users, key: [request.body.name], undo: {request: 'DELETE /users/${response.body.id}'}}\n"))
	hire := func(run string) testbed.Answer {
		return s.Call("POST", "/api/users", `{"name":"ada"}`, "Sidecar-Run", run)
	}
	first := hire("one").Is(t, http.StatusCreated, "executed").Effect()
	backupCommand(t, s, true, "resolve it as undone", "effects", "repeat", first)
	commandShows(t, s, []string{"effects", "resolve", first, "--as", "undone", "--by", "ann"}, `State +undone`, "undone by admin for ann")
	hire("two").Is(t, http.StatusCreated, "executed")
	s.Abort("one")
	api.Saw(t, "POST /users", "POST /users")
}

func TestAnEffectShowsWhatItFollows(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes:\n  - {name: lamp, match: PATCH /lamp}\n"))
	var effects []string
	for _, body := range []string{`{"on":true}`, `{"on":false}`, `{"on":true}`} {
		effects = append(effects, s.Call("PATCH", "/api/lamp", body, inRunAttempt("r", "1")...).Is(t, http.StatusCreated, "executed").Effect())
	}
	commandShows(t, s, []string{"effects", "show", effects[2]}, `Follows +`+effects[0])
}

// The console's form and the manual promise this.
func TestAnAllowedRepeatIsUsedByABlindRetryButNotUnderTheFirstKey(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(plainRefundRoute))
	refund := func(run string, headers ...string) testbed.Answer {
		return s.Call("POST", "/api/refunds", firstRefund, inRunAttempt(run, "1", headers...)...)
	}
	commandShows(t, s, []string{"effects", "repeat", refund("keyless").Effect()}, "is allowed")
	refund("keyless").Is(t, http.StatusCreated, "executed")
	refund("keyless").Is(t, http.StatusCreated, "replayed")

	commandShows(t, s, []string{"effects", "repeat", refund("keyed", "Idempotency-Key", "order-1").Effect()}, "is allowed")
	refund("keyed", "Idempotency-Key", "order-1").Is(t, http.StatusCreated, "replayed")
	refund("keyed", "Idempotency-Key", "order-2").Is(t, http.StatusCreated, "executed")
	refund("keyed", "Idempotency-Key", "order-3").IsProblem(t, http.StatusConflict, "possible-duplicate")
	api.Saw(t, "POST /refunds", "POST /refunds", "POST /refunds", "POST /refunds")
}
