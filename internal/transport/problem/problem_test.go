package problem_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Programs depend on each of these. Add to it, and change nothing.
var released = map[problem.Code]string{
	problem.MissingKey: "missing-key 400 false", problem.BadRequest: "bad-request 400 false", problem.Unauthorized: "unauthorized 401 false",
	problem.NoRoute: "no-route 403 false", problem.ApprovalDenied: "approval-denied 403 false", problem.LimitReached: "limit-reached 403 false",
	problem.NoUpstream: "no-upstream 404 false", problem.NotFound: "not-found 404 false",
	problem.InFlight: "in-flight 409 true", problem.Locked: "locked 409 true", problem.ApprovalPending: "approval-pending 409 true",
	problem.OutcomeUnknown: "outcome-unknown 409 false", problem.CredentialsChanged: "credentials-changed 409 false",
	problem.RunClosed: "run-closed 409 false", problem.ResultTooLarge: "result-too-large 409 false", problem.WrongState: "wrong-state 409 false",
	problem.TooLarge: "too-large 413 false", problem.KeyReused: "key-reused 422 false", problem.RequirementFailed: "requirement-failed 422 false",
	problem.NotOnTape: "not-on-tape 422 false", problem.NotSent: "not-sent 502 true", problem.UpstreamFailed: "upstream-failed 502 true",
	problem.LedgerUnavailable: "ledger-unavailable 503 true", problem.Overloaded: "overloaded 503 true", problem.PossibleDuplicate: "possible-duplicate 409 false",
	problem.Forbidden: "forbidden 403 false", problem.Paused: "paused 503 true",
}

func TestEachCodeKeepsItsNameStatusAndHintAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/reference/codes.md")
	if err != nil {
		t.Fatal(err)
	}
	for code, want := range released {
		answer := problem.New(code, "why").About("e").Response()
		var body map[string]any
		if err := json.Unmarshal(answer.Body, &body); err != nil || body["detail"] != "why" || body["effect"] != "e" || answer.Header.Get("Content-Type") != "application/problem+json" {
			t.Errorf("%s is answered with %v %s", code, answer.Header, answer.Body)
		}
		hint := answer.Header.Get("X-Should-Retry")
		if got := strings.Join([]string{body["code"].(string), strconv.Itoa(answer.Status), hint}, " "); got != want ||
			answer.Header.Get("Stripe-Should-Retry") != hint || (answer.Header.Get("Retry-After") != "") != (hint == "true") {
			t.Errorf("got %s with %v, want %s", got, answer.Header, want)
		}
		if !regexp.MustCompile("`" + string(code) + "`[^|]*\\|[^|]*" + strconv.Itoa(answer.Status)).Match(manual) {
			t.Errorf("the manual does not list %s", want)
		}
	}
}
