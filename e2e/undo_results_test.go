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

// undoResults says, for each result of an undo that cancels an order, whether it shows that the order is cancelled.
var undoResults = map[string]bool{
	`{"status":"declined"}`:                                    false,
	`{"id":"o1","status":"SHIPPED"}`:                           false,
	`{"id":"o1","status":"COMPLETED"}`:                         false, // as it was before the undo
	`{"id":"r1","status":"pending"}`:                           false,
	`{"state":"abgelehnt"}`:                                    false,
	`{"outcome":"CANCEL_OUTCOME_UNSPECIFIED"}`:                 false,
	`{"status":"partially_refunded"}`:                          false,
	`{"status":"REFUND_CANCELLED"}`:                            false,
	`{"status":"expired"}`:                                     false,
	`{"status":7}`:                                             false,
	`{"status":"ok","order":{"id":"o1","state":"in_transit"}}`: false,
	`{"id":"o1","status":"ok","refundStatus":"on hold"}`:       false,
	`{"items":[{"status":"cancelled"},{"status":"too late"}]}`: false,
	`{"code":4001,"message":"no"}`:                             false,
	`{"error_message":"too late"}`:                             false,
	`{"id":"o1","cancelled":false,"paid":true}`:                false,
	`{"affected_rows":0}`:                                      false,
	`"Could not cancel order 7"`:                               false,
	`-1`:                                                       false,

	`{}`:                               true,
	`{"id":"r1","amount":5}`:           true,
	`{"id":"r1","status":"COMPLETED"}`: true,
	`{"id":"o1","status":"canceled","payment_status":"unpaid"}`: true,
	`{"order":{"state":"ORDER_STATE_CANCELLED"}}`:               true,
	`{"status":"REFUND_SUCCEEDED"}`:                             true,
	`{"id":"o1","state":"draft"}`:                               true, // as the undo has asked
	`{"id":"o1","deleted":true,"address":{"state":"CA"}}`:       true,
	`{"code":0,"message":"fine"}`:                               true,
	`{"status":200}`:                                            true,
	`"Order 7 has been cancelled."`:                             true,
	`"` + strings.Repeat("7 ", 600) + `"`:                       false,
	`"0x9f2c"`:                                                  true,
}

func TestARefundThatIsCancelledUndoesNothing(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST /refunds": {sagaSays(200, `{"id":"r1","status":"cancelled"}`)}})
	s := testbed.Start(t, api.Config(sagaRoutes))
	charge := sagaDo(t, s, "trip", "/api/charges", `{}`)
	sagaIs(t, s.Abort("trip"), "undone: done", charge.Effect())
	api.Saw(t, "POST /charges", "POST /refunds/1")
}

func TestAnUndoIsConfirmedOnlyByAStatusThatIsKnownToMeanSuccess(t *testing.T) {
	t.Parallel()
	const rpc, tool = `{"jsonrpc":"2.0","id":$ID,"result":%s}`, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"order","arguments":{}}}`
	for name, c := range map[string]struct{ protocol, route, call, answer string }{
		"HTTP":     {"http", "match: POST /, undo: {request: POST /orders/cancel, body: {state: draft}}", `{}`, `%s`},
		"JSON-RPC": {"jsonrpc", "match: method wallet.send, undo: {method: order.cancel, params: {state: draft}}", walletCall("1", "[]"), rpc},
		"GraphQL":  {"graphql", `match: mutation pay, undo: {query: 'mutation { cancelOrder(state: "draft") }'}`, graphRequest("mutation { pay }"), `{"data":{"$FIELD":%s}}`},
		"MCP":      {"mcp", "match: tool order, undo: {tool: cancel_order, arguments: {state: draft}}", tool, fmt.Sprintf(rpc, `{"content":[{"type":"text","text":%q}]}`)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
				body, _ := io.ReadAll(r.Body)
				var request struct{ ID json.RawMessage }
				_ = json.Unmarshal(body, &request)
				field, result := "pay", `{"id":"o1","status":"COMPLETED"}`
				if strings.Contains(string(body), "draft") {
					field, result = "cancelOrder", r.Header.Get("X-Org-Id") // an undo carries its call's account
				}
				testbed.Reply(w, http.StatusOK, strings.NewReplacer("$ID", string(request.ID), "$FIELD", field).Replace(fmt.Sprintf(c.answer, result)))
			})
			s := testbed.Start(t, api.Config("    protocol: "+c.protocol+"\nroutes: [{name: order, "+c.route+"}]"))
			runs := 0
			for result, isUndone := range undoResults {
				runs++
				s.Call("POST", "/api", c.call, sagaIn(fmt.Sprint(runs), "X-Org-Id", result)...).Is(t, http.StatusOK, "executed")
				if run := s.Abort(fmt.Sprint(runs)); (sagaStates(run) == "undone: undone") != isUndone || (len(run.NotUndone) == 0) != isUndone {
					t.Errorf("after %s, the run is %+v", result, run)
				}
			}
			undos := 0
			for _, seen := range api.Seen("") {
				undos += strings.Count(seen.Body, "draft")
			}
			if undos != runs {
				t.Errorf("the upstream saw %d undos, want %d", undos, runs)
			}
		})
	}
}
