//go:build integration

package integration

import (
	"fmt"
	"net"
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

const orderRoute = `
  - name: order
    upstream: shop
    match: tool place_order
    undo: {tool: cancel_order, arguments: {id: "${response.body.structuredContent.id}"}}
`

// shopIn is the command of the shop's server and client in a language.
func shopIn(t *testing.T, language string) []string {
	path, err := filepath.Abs(map[string]string{"Go": os.Args[0], "Python": "testdata/shop.py"}[language])
	check(t, err)
	if language == "Go" {
		return []string{path, "shop"}
	}
	return []string{program(t, installed("agents", "bin", "python")), path}
}

func serveShop(t *testing.T, language, revision string, log shop.Log) (url string) {
	if language == "Go" {
		tools := log.Server()
		server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, &mcp.StreamableHTTPOptions{Stateless: revision == shop.Stateless}))
		t.Cleanup(server.Close)
		return server.URL
	}
	addr, err := launch.FreeAddress()
	check(t, err)
	_, port, _ := net.SplitHostPort(addr)
	args := append(shopIn(t, language), "serve", string(log), port)
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	testbed.Eventually(t, "the server listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return "http://" + addr + "/mcp"
}

func TestEachOfficialSDKOrdersOnceFromEach(t *testing.T) {
	t.Parallel()
	source, err := filepath.Abs("../adapters/python/src")
	check(t, err)
	for n := range 16 {
		languages := []string{"Go", "Python"}
		client, server, revision, stdio := languages[n&1], languages[n>>1&1], []string{shop.Sessions, shop.Stateless}[n>>2&1], n>>3 == 1
		t.Run(fmt.Sprintf("%s client, %s server, %s, stdio=%t", client, server, revision, stdio), func(t *testing.T) {
			log, url := shop.Log(filepath.Join(t.TempDir(), "log")), ""
			if !stdio {
				url = ", url: '" + serveShop(t, server, revision, log) + "'"
			}
			s := testbed.Start(t, "upstreams: {shop: {protocol: mcp"+url+"}}\nroutes:"+orderRoute)
			env, way := []string{"PYTHONPATH=" + source, "SIDECAR_URL=" + s.URL("")}, []string{s.URL("/shop")}
			if stdio {
				way = slices.Concat([]string{testbed.Binary(), "mcp", "--upstream", "shop", "--"}, shopIn(t, server), []string{"serve", string(log)})
			}
			args := slices.Concat(shopIn(t, client), []string{"order", revision, "r"}, way)
			for _, want := range []string{"executed 1\nreplayed 1\n", "replayed 1\nreplayed 1\n"} { // the second is a new process
				if got := inCheckout(t, env, args[0], args[1:]...); got != want {
					t.Fatalf("got\n%swant\n%s", got, want)
				}
			}
			if stdio {
				idle := exec.CommandContext(t.Context(), way[0], way[1:]...)
				idle.Dir, idle.Env = "..", launch.Environ(env...) // a server is known by its command and its folder
				stdin, err := idle.StdinPipe()
				check(t, err)
				check(t, idle.Start())
				defer func() { _, _ = stdin.Close(), idle.Wait() }()
			}
			if run := s.Abort("r"); run.State != "undone" || !slices.Equal(log.Lines(), []string{"order book", "cancel 1"}) {
				t.Errorf("the run is %+v, and the server did %q", run, log.Lines())
			}
		})
	}
}

func TestARunWithAnHTTPEffectAndAToolCallIsUndoneInOrderAndShown(t *testing.T) {
	t.Parallel()
	j, log := startJaeger(t), shop.Log(filepath.Join(t.TempDir(), "log"))
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodDelete && !slices.Contains(log.Lines(), "cancel 1") {
			t.Error("the freeze was released before the order was cancelled")
		}
		testbed.Created(w, r, n)
	})
	s := testbed.New(t, api.Config("  shop: {protocol: mcp}\nroutes:\n  - {name: freeze, upstream: api, match: POST /freezes, undo: {request: 'DELETE /freezes/${response.body.id}'}}"+orderRoute))
	s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + j.http, "OTEL_BSP_SCHEDULE_DELAY=20"}
	s.Serve()
	bridge := exec.CommandContext(t.Context(), testbed.Binary(), slices.Concat([]string{"mcp", "--upstream", "shop", "--"}, shopIn(t, "Go"), []string{"serve", string(log)})...)
	bridge.Env = launch.Environ("SIDECAR_URL=" + s.URL(""))
	session, err := log.Connect(t.Context(), &mcp.CommandTransport{Command: bridge}, shop.Stateless)
	check(t, err)
	defer func() { _ = session.Close() }()

	const trace = "5bf92f3577b34da6a3ce929d0e0e4730"
	const parent = "00-" + trace + "-a000000000000001-01"
	s.Call("POST", "/api/freezes", "{}", "Sidecar-Run", "mixed", "traceparent", parent).Is(t, http.StatusCreated, "executed")
	_, err = session.CallTool(t.Context(), &mcp.CallToolParams{
		Name: "place_order", Arguments: map[string]string{"item": "hush-item"}, Meta: mcp.Meta{"idempotency-sidecar/run": "mixed", "traceparent": parent},
	})
	check(t, err)
	s.Call("POST", "/_sidecar/runs/mixed/abort?wait=60s", "", "traceparent", parent).Is(t, http.StatusOK, "")
	api.Saw(t, "POST /freezes", "DELETE /freezes/1")

	var spans []jaegerSpan
	var text string
	testbed.Eventually(t, "both undos arrive", func() bool {
		spans, text = j.trace(t, trace)
		return strings.Count(text, `"value":"undone"`) == 2
	})
	var shown []string
	for _, span := range spans {
		shown = append(shown, strings.Join(strings.Fields(span.OperationName+" "+span.tag("sidecar.route")+" "+span.tag("gen_ai.tool.name")), " "))
	}
	for _, want := range []string{"POST /freezes freeze", "tools/call place_order order place_order", "undo order", "upstream cancel_order", "undo freeze"} {
		if !slices.Contains(shown, want) || strings.Contains(text, "hush") {
			t.Errorf("the trace has %q, and should have %q and no argument", shown, want)
		}
	}
	b := signedIn(t, s)
	b.open("http://" + s.Admin + "/#/runs/mixed")
	b.sees("main", "undone", "POST /freezes", "tool place_order", "TOOL /cancel_order", "DELETE /freezes/1")
}
