package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// connectCancelling gives a client whose user cancels the first request for input, and accepts the others.
func (b toolBed) connectCancelling() *mcp.ClientSession {
	b.t.Helper()
	var asked atomic.Int32
	client := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			if asked.Add(1) == 1 {
				return &mcp.ElicitResult{Action: "cancel"}, nil
			}
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}, nil
		},
	})
	session, err := client.Connect(b.t.Context(), b.transport(), &mcp.ClientSessionOptions{ProtocolVersion: b.revision})
	startMust(b.t, err)
	b.t.Cleanup(func() { _ = session.Close() })
	return session
}

// The shop's tool goes on after a cancellation, so its log shows each call that reached it.
func TestACallWhoseInputWasCancelledIsSentAgain(t *testing.T) {
	eachToolWay(t, slices.Concat(toolWays[:4], toolWays[5:]), toolRoute, func(_ *testing.T, b toolBed) {
		s := b.connectCancelling()
		b.order(s, "asks", "rejected")
		b.order(s, "asks", "executed")
		b.order(s, "asks", "replayed")
		b.undone()
		b.did("order asks", "order asks", "cancel 2")
	})
}

// scriptedTools answers each tools/call with the next reply, which is a result or an error member. It gives the calls so far.
func scriptedTools(t *testing.T, settings string, replies ...string) (*testbed.Sidecar, func() int) {
	t.Helper()
	var calls atomic.Int32
	var api *testbed.Upstream
	api = testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, n int) {
		var request struct {
			ID     json.RawMessage
			Method string
		}
		_ = json.Unmarshal([]byte(api.Seen("")[n-1].Body), &request)
		reply := `"result":{"tools":[{"name":"place_order","inputSchema":{"type":"object","properties":{"qty":{"type":"integer"}}}}]}`
		if request.Method == "tools/call" {
			reply = replies[min(int(calls.Add(1)), len(replies))-1]
		}
		_, _ = io.WriteString(w, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, request.ID, reply))
	})
	return testbed.Start(t, api.Config("    protocol: mcp\n"+settings)), func() int { return int(calls.Load()) }
}

const (
	toolPauses = `"result":{"resultType":"input_required","requestState":"held-1","inputRequests":{"sure":{"method":"elicitation/create"}}}`
	toolPlaces = `"result":{"resultType":"complete","content":[],"structuredContent":{"id":1}}`
)

func toolAnswers(t *testing.T, s *testbed.Sidecar, rest string, want ...string) string {
	t.Helper()
	body := s.Call("POST", "/api", toolCall(1, rest), "Sidecar-Run", "r").Body
	for _, text := range want {
		if !strings.Contains(body, text) {
			t.Fatalf("got %s, want %s in it", body, text)
		}
	}
	return body
}

func toolFollowUp(state, action string) string {
	return fmt.Sprintf(`,"requestState":%q,"inputResponses":{"sure":{"action":%q}}`, state, action)
}

func TestAPausedToolCallIsNotSentFromTheStartAgainAndItsAbortListsIt(t *testing.T) {
	t.Parallel()
	s, calls := scriptedTools(t, toolRoute, toolPauses)
	toolAnswers(t, s, "", "held-1")
	toolAnswers(t, s, "", "outcome-unknown")
	toolAnswers(t, s, toolFollowUp("another", "accept"), "outcome-unknown")
	s.Call("POST", "/_sidecar/runs/r/commit", "").IsProblem(t, http.StatusConflict, "run-incomplete")
	if run := s.Abort("r"); run.State != "stuck" || len(run.NotUndone) != 1 || calls() != 1 {
		t.Errorf("after %d calls the run is %+v", calls(), run)
	}
}

func TestAPausedToolCallIsContinuedThroughItsRoundsAndARestart(t *testing.T) {
	t.Parallel()
	s, calls := scriptedTools(t, toolRoute, toolPauses, `"error":{"code":-32021,"message":"no"}`, strings.Replace(toolPauses, "held-1", "held-2", 1), toolPlaces)
	toolAnswers(t, s, "", "held-1")
	startMust(t, s.Stop())
	s.Serve()
	toolAnswers(t, s, toolFollowUp("held-1", "accept"), "-32021")
	toolAnswers(t, s, "", "outcome-unknown")
	toolAnswers(t, s, toolFollowUp("held-1", "accept"), "held-2")
	toolAnswers(t, s, toolFollowUp("held-2", "accept"), "executed")
	toolAnswers(t, s, toolFollowUp("held-2", "accept"), "replayed")
	if run := s.Run("r"); len(run.Effects) != 1 || run.Effects[0].State != "done" || calls() != 4 {
		t.Errorf("after %d calls the run is %+v", calls(), run)
	}
}

func TestARouteCanSayThatAToolWentOnAfterACancellation(t *testing.T) {
	outcome := "    outcome: {done: has(response.body.structuredContent.id)}\n"
	eachToolWay(t, toolWays[1:3], toolRoute+outcome, func(_ *testing.T, b toolBed) {
		s := b.connectCancelling()
		b.order(s, "asks", "executed")
		b.order(s, "asks", "replayed")
		b.undone()
		b.did("order asks", "cancel 1")
	})
}

func TestADeclinedInputIsNoCancellation(t *testing.T) {
	t.Parallel()
	s, calls := scriptedTools(t, toolRoute, toolPauses, toolPlaces)
	toolAnswers(t, s, "", "held-1")
	toolAnswers(t, s, toolFollowUp("held-1", "decline"), "executed")
	if toolAnswers(t, s, "", "replayed"); calls() != 2 {
		t.Errorf("the server got %d calls", calls())
	}
}

func TestArgumentsThatTheSchemaForbidsAreRejected(t *testing.T) {
	eachToolWay(t, toolWays[:4], toolRoute, func(_ *testing.T, b toolBed) {
		s := b.connect()
		b.call(s, "place_order", `{"item":2}`, "rejected", "run", "r")
		b.order(s, "book", "executed")
		b.undone()
		b.did("order book", "cancel 1")
	})
}

func TestAnErrorIsARejectionOnlyIfTheToolCannotHaveRun(t *testing.T) {
	t.Parallel()
	failure := func(text string) string {
		return `"result":{"isError":true,"content":[{"type":"text","text":"` + text + `"}]}`
	}
	for name, c := range map[string]struct{ qty, reply, want string }{
		"a failed validation":         {`"two"`, failure("1 validation error for qty"), "rejected"},
		"invalid params":              {`"two"`, `"error":{"code":-32602,"message":"no"}`, "rejected"},
		"a missing capability":        {`2`, `"error":{"code":-32021,"message":"no"}`, "rejected"},
		"another service's error":     {`2`, failure("1 validation error for address"), "unknown"},
		"a number that is converted":  {`"2"`, failure("1 validation error for address"), "unknown"},
		"a server that does not look": {`"two"`, failure("cannot multiply"), "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := scriptedTools(t, toolRoute, c.reply)
			toolAnswers(t, s, `,"arguments":{"qty":`+c.qty+`}`)
			if run := s.Abort("r"); run.Effects[0].State != c.want || (run.State == "undone") != (c.want == "rejected") {
				t.Errorf("the run is %+v, want its effect %s", run, c.want)
			}
		})
	}
}

func TestATaskIsReplayedAsATaskOnlyToAClientThatDeclaresTheExtension(t *testing.T) {
	t.Parallel()
	s, calls := scriptedTools(t, toolRoute, `"result":{"resultType":"task","taskId":"t-1","status":"working"}`)
	declaring := func(extensions string) string {
		return `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"extensions":{` + extensions + `}}}`
	}
	withTasks := declaring(`"io.modelcontextprotocol/tasks":{}`)
	toolAnswers(t, s, withTasks, "executed")
	for rest, want := range map[string]string{withTasks: "task", declaring(""): "complete", "": ""} {
		var answer struct{ Result struct{ ResultType string } }
		startMust(t, json.Unmarshal([]byte(toolAnswers(t, s, rest, "replayed", "t-1")), &answer))
		if answer.Result.ResultType != want || calls() != 1 {
			t.Errorf("%s got the type %q after %d calls, want %q", rest, answer.Result.ResultType, calls(), want)
		}
	}
}

func TestARunListsAToolCallThatNoRouteMatches(t *testing.T) {
	for unmatched, want := range map[string]struct{ outcome, listed string }{
		"pass": {"", `"unguarded":[{"upstream":"shop","method":"TOOL","path":"/place_order"}]`},
		"deny": {"refused no-route", `"code":"no-route"`},
	} {
		t.Run(unmatched, func(t *testing.T) {
			eachToolWay(t, toolWays[1:3], "    unmatched: "+unmatched+"\n", func(t *testing.T, b toolBed) {
				s := b.connect()
				b.call(s, "find_order", `{"item":"book"}`, "", "run", "r")
				b.order(s, "book", want.outcome)
				if report := b.Call("GET", "/_sidecar/runs/r", "").Body; !strings.Contains(report, want.listed) {
					t.Errorf("the run is %s, want %s in it", report, want.listed)
				}
			})
		})
	}
}
