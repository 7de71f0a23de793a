package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const plainEndpoint = "routes: [{name: pay, match: POST /endpoint}]"

// protocolEdits has the settings that follow plainEndpoint, and a call with a place for its amount.
var protocolEdits = map[string]struct{ settings, call string }{
	"jsonrpc": {"    protocol: jsonrpc\nroutes: [{name: send, match: method wallet.send}]", walletCall("1", `["ann", %d]`)},
	"graphql": {"    protocol: graphql\nroutes: [{name: pay, match: mutation pay}]", graphRequest("mutation { pay(amount: %d) }")},
	"mcp":     {"    protocol: mcp\nroutes: [{name: send, match: tool pay}]", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay","arguments":{"amount":%d}}}`},

	"a graphql endpoint": {"    graphql: /endpoint\nroutes: [{name: send, match: mutation pay}]", graphRequest("mutation { pay(amount: %d) }")},
}

// anyProtocol gives an answer that each of those protocols takes for a success. It drops the connection if the amount is 13.
func anyProtocol(w http.ResponseWriter, r *http.Request, n int) {
	body, _ := io.ReadAll(r.Body)
	if strings.Contains(string(body), "13") {
		testbed.Drop(w, r, n)
	}
	var request struct{ ID int }
	_ = json.Unmarshal(body, &request)
	testbed.Reply(w, http.StatusOK, fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"result":{"content":[]},"data":{"pay":%d}}`, request.ID, n))
}

func TestARetryIsNotSentAgainAfterItsUpstreamsProtocolHasChanged(t *testing.T) {
	t.Parallel()
	for name, edit := range protocolEdits {
		withNoRoute, _, _ := strings.Cut(edit.settings, "routes:")
		for direction, configs := range map[string][]string{
			"to": {plainEndpoint, edit.settings, withNoRoute}, "from": {edit.settings, plainEndpoint, ""},
		} {
			t.Run(direction+" "+name, func(t *testing.T) {
				t.Parallel()
				api := testbed.NewUpstream(t, anyProtocol)
				s := testbed.Start(t, api.Config(configs[0]))
				callers := map[int][]string{1: nil, 2: {"Idempotency-Key", "payment-two"}, 3: sagaIn("r"), 13: sagaIn("lost")}
				call := func(amount int) testbed.Answer {
					return s.Call("POST", "/api/endpoint", fmt.Sprintf(edit.call, amount), callers[amount]...)
				}
				for amount := range callers {
					call(amount)
				}
				retry := func(when string, sends int) {
					t.Helper()
					for amount := range callers {
						if a := call(amount); len(api.Seen("")) != sends {
							t.Fatalf("%s, the upstream has seen %d calls, want %d; the retry for %d got %s", when, len(api.Seen("")), sends, amount, a.Body)
						}
					}
				}
				s.Reload(api.Config(configs[1]))
				retry("after a reload", 4)
				s.Crash()
				callers[5] = sagaIn("r")
				call(5)
				retry("after a restart and one new call", 5)
				s.Configure(api.Config(configs[2]))
				s.Crash()
				retry("with no route", 5)
			})
		}
	}
}

func TestACallThatThePlainRouteWouldHaveStoppedIsRefusedUnderAProtocol(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, anyProtocol)
	s := testbed.Start(t, api.Config(`routes: [{name: pay, match: "POST /{path...}", undo: {request: DELETE /payment}}]`))
	const batch = `[{"jsonrpc":"2.0","id":1,"method":"wallet.tip"}]`
	pay := func(id, run string) testbed.Answer {
		return s.Call("POST", "/api", walletCall(id, `["ann", 5]`), sagaIn(run)...)
	}
	first := pay("1", "r").Is(t, http.StatusOK, "executed").Effect()
	s.Call("POST", "/api", batch).Is(t, http.StatusOK, "executed")
	s.Call("POST", "/api/topups", `{"amount":5}`).Is(t, http.StatusOK, "executed")
	s.Call("POST", "/api", walletCall("1", `["bob", 6]`), sagaIn("aborted", "Idempotency-Key", "to-bob")...).Is(t, http.StatusOK, "executed")

	s.Reload(api.Config(protocolEdits["jsonrpc"].settings))
	for _, a := range []testbed.Answer{pay("2", "r"), s.Call("POST", "/api", batch), s.Call("POST", "/api/topups", `{"amount":5}`)} {
		if !strings.Contains(a.Body, "possible-duplicate") || !strings.Contains(a.Body, "plain HTTP") {
			t.Errorf("got %s", a.Body)
		}
	}
	commandShows(t, s, []string{"explain", "POST", "/api", "-H", "Sidecar-Run: r", "-H", "Content-Type: application/json", "-d", walletCall("1", `["ann", 5]`)}, first)
	api.Saw(t, "POST /", "POST /", "POST /topups", "POST /")

	commandShows(t, s, []string{"effects", "repeat", first})
	pay("3", "r").Is(t, http.StatusOK, "executed")
	pay("4", "r").Is(t, http.StatusOK, "replayed")
	sagaIs(t, s.Abort("aborted"), "undone: undone")
	s.Call("POST", "/api", walletCall("1", `["bob", 6]`), "Idempotency-Key", "to-bob").Is(t, http.StatusOK, "executed")
	api.Saw(t, "POST /", "POST /", "POST /topups", "POST /", "POST /", "DELETE /payment", "POST /")
}

func TestAToolCallKeepsTheRunAndTheKeyOfItsMetaOnAPlainRoute(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, anyProtocol)
	s := testbed.Start(t, api.Config(protocolEdits["mcp"].settings))
	call := func(id int) {
		for _, name := range []string{"run", "key"} {
			s.Call("POST", "/api/endpoint", fmt.Sprintf(
				`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"pay","arguments":{"for":%q},"_meta":{"idempotency-sidecar/%[2]s":"one"}}}`, id, name))
		}
	}
	call(1)
	s.Reload(api.Config(plainEndpoint))
	call(2)
	api.Saw(t, "POST /endpoint", "POST /endpoint")
}
