package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed/shop"
)

const toolRoute = `
routes:
  - name: order
    match: tool place_*
    undo:
      tool: cancel_order
      arguments: {id: "${response.body.structuredContent.id}"}
`

const toolLookup = `
    mark: {body.ref: "${effect.id}"}
    lookup:
      tool: find_order
      arguments: {item: "${request.body.item}", ref: "${effect.id}"}
      found: json(lookup.body.content[0].text).id > 0
`

// toolWay is a transport and a revision.
type toolWay struct {
	name, revision string
	// options is nil for stdio.
	options *mcp.StreamableHTTPOptions
}

var toolWays = []toolWay{
	{"stdio with a handshake", shop.Sessions, nil},
	{"stdio with none", shop.Stateless, nil},
	{"events in a session", shop.Sessions, &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)}},
	{"events with no session", shop.Stateless, &mcp.StreamableHTTPOptions{Stateless: true}},
	{"JSON in a session", shop.Sessions, &mcp.StreamableHTTPOptions{JSONResponse: true}},
	{"JSON with no session", shop.Stateless, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}},
}

type toolBed struct {
	*testbed.Sidecar
	toolWay
	t   *testing.T
	log shop.Log
}

func eachToolWay(t *testing.T, ways []toolWay, settings string, test func(*testing.T, toolBed)) {
	t.Parallel()
	for _, way := range ways {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			b, url := toolBed{toolWay: way, t: t, log: shop.Log(filepath.Join(t.TempDir(), "log"))}, ""
			if way.options != nil {
				tools := b.log.Server()
				handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, way.options)
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if way.revision == shop.Stateless && r.Header.Get("MCP-Protocol-Version") != shop.Stateless { // it knows no other
						http.Error(w, "unsupported version", http.StatusBadRequest)
						return
					}
					handler.ServeHTTP(w, r)
				}))
				t.Cleanup(func() {
					server.CloseClientConnections()
					server.Close()
				})
				url = "    url: " + server.URL + "/mcp\n"
			}
			b.Sidecar = testbed.Start(t, "upstreams:\n  shop:\n    protocol: mcp\n"+url+settings)
			test(t, b)
		})
	}
}

func (b toolBed) bridge() *exec.Cmd {
	cmd := exec.CommandContext(b.t.Context(), testbed.Binary(), "mcp", "--upstream", "shop", "--", os.Args[0], "shop", "serve", string(b.log))
	cmd.Env = launch.Environ("SIDECAR_URL=" + b.URL(""))
	return cmd
}

func (b toolBed) transport() mcp.Transport {
	if b.options == nil {
		return &mcp.CommandTransport{Command: b.bridge()}
	}
	return &mcp.StreamableClientTransport{Endpoint: b.URL("/shop")}
}

func (b toolBed) connect() *mcp.ClientSession {
	b.t.Helper()
	session, err := b.log.Connect(b.t.Context(), b.transport(), b.revision)
	startMust(b.t, err)
	b.t.Cleanup(func() { _ = session.Close() })
	return session
}

// call wants the outcome, and after it any code, that the result's _meta has.
func (b toolBed) call(s *mcp.ClientSession, tool, arguments, want string, meta ...string) *mcp.CallToolResult {
	b.t.Helper()
	params := &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments), Meta: mcp.Meta{"progressToken": "p"}}
	for pair := range slices.Chunk(meta, 2) {
		params.Meta["idempotency-sidecar/"+pair[0]] = pair[1]
	}
	result, err := s.CallTool(b.t.Context(), params)
	startMust(b.t, err)
	outcome, _ := result.Meta["idempotency-sidecar/outcome"].(string)
	code, _ := result.Meta["idempotency-sidecar/code"].(string)
	if shown, _ := json.Marshal(result); strings.TrimSpace(outcome+" "+code) != want || code != "" && !result.IsError {
		b.t.Fatalf("got %s, want %q", shown, want)
	}
	return result
}

func (b toolBed) order(s *mcp.ClientSession, item, want string, meta ...string) *mcp.CallToolResult {
	b.t.Helper()
	return b.call(s, "place_order", fmt.Sprintf(`{"item":%q}`, item), want, append([]string{"run", "r"}, meta...)...)
}

// did holds the log's lines to these beginnings.
func (b toolBed) did(want ...string) {
	b.t.Helper()
	if got := b.log.Lines(); !slices.EqualFunc(got, want, strings.HasPrefix) {
		b.t.Fatalf("the log has %q, want %q", got, want)
	}
}

func (b toolBed) undone() {
	b.t.Helper()
	if run := b.Abort("r"); run.State != "undone" || len(run.NotUndone) > 0 {
		b.t.Fatalf("the run is %+v", run)
	}
}

func toolText(r *mcp.CallToolResult) string { return r.Content[0].(*mcp.TextContent).Text }

func TestAToolCallHappensOnceAndIsUndone(t *testing.T) {
	eachToolWay(t, toolWays, toolRoute, func(t *testing.T, b toolBed) {
		first := b.connect()
		placed := b.order(first, "book", "executed")
		b.order(first, "book", "replayed")
		second := b.connect()
		startMust(t, first.Close())
		if again := b.order(second, "book", "replayed"); toolText(again) != toolText(placed) || again.IsError {
			t.Errorf("the replay is %q, after %q", toolText(again), toolText(placed))
		}
		b.order(second, "book", "executed", "step", "again")
		b.order(second, "pen", "executed", "key", "k")
		b.order(second, "ink", "refused key-reused", "key", "k")
		b.call(second, "find_order", `{"item":"pen"}`, "")
		b.undone()
		if text := toolText(b.order(second, "book", "refused run-closed")); !strings.Contains(text, "restart the run") {
			t.Errorf("the model is told %q", text)
		}
		b.did("order book", "order book", "order pen", "cancel 3", "cancel 2", "cancel 1")
	})
}

func TestProgressReachesTheClientWhileAToolIsGuarded(t *testing.T) {
	eachToolWay(t, toolWays[:4], toolRoute, func(t *testing.T, b toolBed) {
		s := b.connect()
		b.order(s, "slow", "executed")
		b.order(s, "slow", "replayed")
		b.order(s, "polled", "executed")
		b.did("progress", "order slow", "order polled")
	})
}

// With a handshake the server asks by a request of its own, and without one by a result.
func TestAToolThatAsksForInputIsOneEffect(t *testing.T) {
	for _, key := range []string{"auto", "none"} {
		t.Run(key, func(t *testing.T) {
			settings := toolRoute + "    limit: 1\n    replay_rejections: true\n    outcome: {done: 'true'}\n    key: " + key + "\n"
			eachToolWay(t, slices.Concat(toolWays[:4], toolWays[5:]), settings, func(t *testing.T, b toolBed) {
				s := b.connect()
				if b.order(s, "asks", "executed"); key == "auto" {
					b.order(s, "asks", "replayed")
				}
				if run := b.Run("r"); len(run.Effects) != 1 || run.Effects[0].State != "done" {
					t.Errorf("the run is %+v", run)
				}
				b.undone()
				b.did("asked", "order asks", "cancel 2")
			})
		})
	}
}

func TestAToolsErrorIsUnknownUnlessItsRouteKnowsBetter(t *testing.T) {
	outcome := "    outcome:\n      rejected: response.body.isError && response.body.content[0].text == 'sold out'\n"
	eachToolWay(t, toolWays[1:3], toolRoute+outcome, func(t *testing.T, b toolBed) {
		s := b.connect()
		b.order(s, "sold out", "rejected")
		b.order(s, "sold out", "rejected")
		failed := b.order(s, "fails", "unknown")
		if !failed.IsError || toolText(failed) != "the warehouse did not answer" {
			t.Errorf("the first caller got %q", toolText(failed))
		}
		if text := toolText(b.order(s, "fails", "unknown outcome-unknown")); !strings.Contains(text, "may or may not") || !strings.Contains(text, "Tell the user") {
			t.Errorf("the model is told %q", text)
		}
		backupCommand(t, b.Sidecar, false, "done", "effects", "resolve", failed.Meta["idempotency-sidecar/effect"].(string), "--as", "done", "--reason", "seen", "--body", `{"structuredContent":{"id":1}}`)
		b.order(s, "fails", "recovered")
		b.undone()
		b.did("order fails", "cancel 1")
	})
}

func TestALookupAndABeforeCanBeToolCalls(t *testing.T) {
	before := "    before: {tool: find_order, arguments: {item: none}}\n"
	eachToolWay(t, toolWays, toolRoute+toolLookup+before, func(_ *testing.T, b toolBed) {
		s := b.connect()
		b.order(s, "fails", "unknown")
		b.order(s, "fails", "recovered")
		b.undone()
		b.did("order fails ", "cancel 1")
	})
}

func TestADeferredToolCallIsSentByTheCommit(t *testing.T) {
	eachToolWay(t, toolWays[:4], "routes:\n  - {name: order, match: tool place_order, defer: true}\n", func(t *testing.T, b toolBed) {
		s := b.connect()
		b.order(s, "book", "deferred")
		b.did()
		b.Call("POST", "/_sidecar/runs/r/commit?wait=60s", "").Is(t, http.StatusOK, "")
		b.order(s, "book", "replayed")
		b.did("order book")
	})
}

func TestOnlyReadOnlyToolsPassUnmatched(t *testing.T) {
	for unmatched, want := range map[string][]string{"guard": {"executed", "replayed"}, "deny": {"refused no-route", "refused no-route"}} {
		t.Run(unmatched, func(t *testing.T) {
			eachToolWay(t, toolWays[:4], "    unmatched: "+unmatched+"\n", func(_ *testing.T, b toolBed) {
				s := b.connect()
				for _, outcome := range want {
					b.call(s, "find_order", `{"item":"book"}`, "")
					b.order(s, "book", outcome)
				}
				b.did([]string{"order book"}[:strings.Count(want[0], "executed")]...)
			})
		})
	}
}

func TestObserveModeSendsEveryToolCall(t *testing.T) {
	eachToolWay(t, toolWays[1:3], toolRoute+"mode: observe\n", func(t *testing.T, b toolBed) {
		s := b.connect()
		b.order(s, "book", "")
		b.order(s, "book", "")
		if b.did("order book", "order book"); !strings.Contains(b.Log(), `"would":"replayed"`) {
			t.Error("the log does not say what would have been")
		}
	})
}

func TestAStdioServerThatDiesLeavesItsEffectUnknown(t *testing.T) {
	eachToolWay(t, toolWays[:2], toolRoute, func(t *testing.T, b toolBed) {
		b.order(b.connect(), "dies", "unknown outcome-unknown")
		b.order(b.connect(), "dies", "unknown outcome-unknown")
		if b.did("order dies"); b.Run("r").Effects[0].State != "unknown" {
			t.Errorf("the run is %+v", b.Run("r"))
		}
	})
}

func TestAnUndoWaitsForItsStdioServer(t *testing.T) {
	eachToolWay(t, toolWays[:1], toolRoute+"      attempts: 2\n", func(t *testing.T, b toolBed) {
		s := b.connect()
		b.order(s, "book", "executed")
		startMust(t, s.Close())
		if run := b.Abort("r"); run.State != "stuck" || !strings.Contains(run.Reason, "sidecar mcp --upstream shop") {
			t.Fatalf("the run is %+v", run)
		}
		idle := b.bridge() // as a person would start it, with no client
		stdin, err := idle.StdinPipe()
		startMust(t, err)
		startMust(t, idle.Start())
		testbed.Eventually(t, "it attaches", func() bool { return strings.Count(b.Log(), "is attached\",\"upstream") == 2 })
		backupCommand(t, b.Sidecar, false, "undone", "runs", "retry", "r")
		b.did("order book", "cancel 1")
		startMust(t, stdin.Close())
		startMust(t, idle.Wait())
	})
}

func TestABridgeOutlivesARestartOfTheSidecar(t *testing.T) {
	eachToolWay(t, toolWays[1:2], toolRoute, func(t *testing.T, b toolBed) {
		s := b.connect()
		b.order(s, "book", "executed")
		b.Env = []string{"SIDECAR_LISTEN=" + b.Listen}
		startMust(t, b.Stop())
		b.order(s, "pen", "rejected not-sent")
		b.Serve()
		b.order(s, "book", "replayed")
		b.undone()
		b.did("order book", "cancel 1")
	})
}

func TestABridgeStartsTheConfigsSidecar(t *testing.T) {
	t.Parallel()
	b := toolBed{Sidecar: testbed.New(t, "upstreams: {shop: {protocol: mcp}}\n"+toolRoute), t: t, log: shop.Log(filepath.Join(t.TempDir(), "log"))}
	for _, want := range []string{"executed", "replayed"} {
		cmd := exec.CommandContext(t.Context(), testbed.Binary(), "mcp", "-c", filepath.Join(b.Dir, "sidecar.yaml"), "--upstream", "shop", "--run", "é", "--", os.Args[0], "shop", "serve", string(b.log))
		cmd.Env = launch.Environ()
		s, err := b.log.Connect(t.Context(), &mcp.CommandTransport{Command: cmd}, shop.Stateless)
		startMust(t, err)
		b.call(s, "place_order", `{"item":"book"}`, want)
		startMust(t, s.Close())
	}
	testbed.Eventually(t, "that sidecar has stopped", func() bool { return b.TryServe() == nil })
	if run := b.Run("é"); len(run.Effects) != 1 {
		t.Errorf("the run is %+v", run)
	}
	backupCommand(t, b.Sidecar, true, "no upstream of that name", "mcp", "--listen", b.Listen, "--upstream", "other", "--", "true")
}

func TestACancelledToolCallIsNotSentOrElseIsSeenToItsEnd(t *testing.T) {
	eachToolWay(t, toolWays[:2], toolRoute+"    approval: {when: request.body.item == 'dear'}\n", func(t *testing.T, b toolBed) {
		s := b.connect()
		cancelOnceItIs := func(item, state string) (effect string) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ended := make(chan struct{})
			go func() {
				defer close(ended)
				_, _ = s.CallTool(ctx, &mcp.CallToolParams{Name: "place_order", Arguments: map[string]any{"item": item}, Meta: mcp.Meta{"idempotency-sidecar/run": item}})
			}()
			testbed.Eventually(t, "it is "+state, func() bool {
				return strings.Contains(b.Call("GET", "/_sidecar/runs/"+item, "").Body, `"`+state+`"`) && (state == "held" || len(b.log.Lines()) > 0)
			})
			cancel()
			<-ended
			for range 20 { // the SDK sends its cancellation from a goroutine
				b.call(s, "find_order", `{"item":"none"}`, "")
			}
			return b.Run(item).Effects[0].ID
		}
		backupCommand(t, b.Sidecar, false, "", "effects", "approve", cancelOnceItIs("dear", "held"))
		testbed.Eventually(t, "it is rejected", func() bool { return b.Run("dear").Effects[0].State == "rejected" })
		b.did()

		cancelOnceItIs("waits", "sending")
		b.order(s, "book", "executed")
		b.order(s, "waits", "replayed", "run", "waits")
		b.did("waiting", "order book", "order waits")
	})
}
