package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAPathThatRepeatsItsUpstreamsURLIsRefused(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"match: POST /v1/things", "match: POST /api/v1/things", "match: POST /V1",
		"undo: {request: DELETE /v1/things/1}",
		"undo: {read: GET /v1/things/1, request: DELETE /things/1}",
		"undo: {steps: [{request: DELETE /v1/things/1}]}",
		"lookup: {request: 'GET /v1?q=1', found: 'true'}",
		"before: GET /v1/things",
	} {
		second := "match: POST /things"
		if strings.HasPrefix(line, "match") {
			second = "key: auto"
		}
		s := testbed.New(t, "upstreams: {api: {url: 'http://a.test/api/v1'}}\nroutes:\n  - name: r\n    "+line+"\n    "+second+"\n")
		commandFails(t, s, []string{"check"}, "sidecar.yaml:4: this path repeats")
		if err := s.TryServe(); err == nil || !strings.Contains(s.Log(), "sidecar.yaml:4: this path repeats") {
			t.Errorf("with %q the start gave %v: %s", line, err, s.Log())
		}
	}
}

func TestAPathCanSayThatItRepeatsItsUpstreamsURL(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, "upstreams: {api: {url: '"+api.URL+"/v1'}}\n"+`routes:
  - {name: twice, match: POST /./v1/things, undo: {request: "DELETE /./v1/things/${response.body.id}"}}
  - {name: longer, match: POST /v10/things}
`)
	for _, outcome := range []string{"executed", "replayed"} {
		s.Call("POST", "/api/v1/things", `{}`, sagaIn("r")...).Is(t, http.StatusCreated, outcome)
	}
	sagaIs(t, s.Abort("r"), "undone: undone")
	api.Saw(t, "POST /v1/v1/things", "DELETE /v1/v1/things/1")
}
