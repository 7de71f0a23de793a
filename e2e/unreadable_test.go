package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// Each of these would send the call twice if it were taken for "it did not happen".
func TestAnAnswerThatCannotBeReadProvesNothing(t *testing.T) {
	t.Parallel()
	const page = "<html>maintenance</html>"
	for name, c := range map[string]struct{ settings, first, lookup string }{
		"a page for a lookup": {`lookup: {request: GET /x, found: has(lookup.body.id), absent: "lookup.status == 200 && !has(lookup.body.id)", settle: 0s}`, "", page},
		"an optional of it":   {`lookup: {request: GET /x, found: "false", absent: "size(lookup.body.?items.orValue([])) == 0", settle: 0s}`, "", page},
		"text for an answer":  {`outcome: {rejected: "!has(response.body.id)"}`, "created", ""},
		"found, no result":    {`on_unknown: retry, lookup: {request: GET /x, found: lookup.body.there, result: lookup.body.item}`, "", `{"there":true}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
				if r.Method == http.MethodGet {
					_, _ = io.WriteString(w, c.lookup)
				} else if _, _ = io.WriteString(w, c.first); c.first == "" {
					testbed.Drop(w, r, n)
				}
			})
			s := testbed.Start(t, api.Config("routes: [{name: r, match: POST /x, "+c.settings+"}]"))
			s.Call("POST", "/api/x", "{}")
			s.Call("POST", "/api/x", "{}").IsProblem(t, http.StatusConflict, "outcome-unknown")
			if sends := len(api.Seen("POST")); sends != 1 {
				t.Errorf("it was sent %d times", sends)
			}
		})
	}
}

func TestAGuardCannotFindAFieldMissingFromText(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
runs: {deadline: off}
routes:
  - {name: field, match: POST /field, require: "!has(request.body.force)"}
  - {name: text, match: POST /text, require: "!request.body.contains('force')"}
`))
	s.Call("POST", "/api/field", "<force/>", "Content-Type", "application/xml").IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed")
	s.Call("POST", "/api/field", "").Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/text", "<gently/>", "Content-Type", "application/xml").Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /field", "POST /text")
}

func TestAGatewaysErrorIsNeitherAnAbsenceNorAToolsOwnFailure(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ settings, body string }{
		"HTTP": {`routes: [{name: r, match: POST /, lookup: {request: GET /x, found: has(lookup.body.id), absent: "!has(lookup.body.id)", settle: 0s}}]`, "{}"},
		"MCP": {`    protocol: mcp
routes:
  - name: r
    match: tool place_order
    outcome: {rejected: response.body.isError}
    lookup: {tool: find, found: "!lookup.body.isError", absent: "!has(lookup.body.content)", settle: 0s}`, toolCall(1, "")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
				if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "initialize") {
					testbed.Reply(w, http.StatusOK, `{"jsonrpc":"2.0","id":1,"result":{}}`)
					return
				}
				testbed.Reply(w, http.StatusGatewayTimeout, `{"message":"later"}`)
			})
			s := testbed.Start(t, api.Config(c.settings))
			s.Call("POST", "/api", c.body).Is(t, http.StatusGatewayTimeout, "unknown")
			retry, sends := s.Call("POST", "/api", c.body), 0
			for _, seen := range api.Seen("POST") {
				if seen.Body == c.body {
					sends++
				}
			}
			if sends != 1 || !strings.Contains(retry.Body, "does not prove that the call did not happen") {
				t.Errorf("after %d sends the retry got %+v", sends, retry)
			}
		})
	}
}

func TestADoubtDoesNotTakeACallToARouteWithNoKey(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: trial, match: POST /x, when: has(request.body.dry_run), key: none}
  - {name: real, match: POST /x}
`))
	for _, want := range []string{"executed", "replayed"} {
		s.Call("POST", "/api/x", "<pay/>", "Content-Type", "application/xml").Is(t, http.StatusCreated, want)
	}
	s.Call("POST", "/api/x", `{"a":1,"a":2}`).IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed")
	api.Saw(t, "POST /x")
}
