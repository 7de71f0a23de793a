package e2e

import (
	"net/http"
	"slices"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const ownPathRoute = `
routes:
  - name: file
    match: POST /files/{name...}
    before: GET ${request.path}?for=before
    lookup:
      request: GET ${request.path}
      found: lookup.status == 200
      owned: true
    poll:
      request: GET ${ request.path }/status?of=${request.params.name}
      done: poll.status == 200
      every: 10ms
    undo:
      request: DELETE ${request.path}
`

func TestARequestOfTheSidecarCanBeginWithTheCallsOwnPath(t *testing.T) {
	t.Parallel()
	const name, asValue = "docs/a%20b/c%2Fd%3Fe%23f%2525%C3%A9%24%7Brun%7D.md", "docs%2Fa%20b%2Fc%2Fd%3Fe%23f%2525%C3%A9%24%7Brun%7D.md"
	for _, base := range []string{"", "/api/v%201"} {
		api := sagaUpstream(t, sagaScript{"POST": {sagaSays(504, `{}`)}, "GET": {sagaSays(200, `{}`)}, "DELETE": {sagaSays(200, `{}`)}})
		s := testbed.Start(t, "upstreams: {api: {url: '"+api.URL+base+"'}}"+ownPathRoute)
		s.Call("POST", "/api/files/"+name+"?draft=1", `{}`, sagaIn("r")...).Is(t, http.StatusGatewayTimeout, "unknown")
		s.Call("POST", "/api/files/"+name+"?draft=1", `{}`, sagaIn("r")...).Is(t, http.StatusOK, "recovered")
		testbed.Eventually(t, "the job has finished", func() bool { return s.Run("r").Effects[0].State == "done" })
		sagaIs(t, s.Abort("r"), "undone: undone")

		var seen []string
		for _, r := range api.Seen("") {
			if !slices.Contains(seen, r.Line) { // a lookup or a poll may also run in the background
				seen = append(seen, r.Line)
			}
		}
		path := base + "/files/" + name
		want := []string{"GET " + path + "?for=before", "POST " + path + "?draft=1", "GET " + path, "GET " + path + "/status?of=" + asValue, "DELETE " + path}
		if !slices.Equal(seen, want) || len(api.Seen("POST")) != 1 {
			t.Errorf("the upstream saw %q, want %q", seen, want)
		}
	}
}

func TestNoOtherValueCanBeginAPath(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"match: POST ${request.path}",
		"match: POST /a\n    undo:\n      request: DELETE ${response.headers.location}",
		"match: POST /a\n    undo:\n      request: DELETE ${request.path + '/b'}",
	} {
		s := testbed.New(t, "upstreams: {api: {url: 'http://a.test'}}\nroutes:\n  - name: r\n    "+line+"\n")
		commandFails(t, s, []string{"check"}, "should be a method and a path")
	}
}
