package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed/shop"
)

const stdioShop = "upstreams:\n  shop:\n    protocol: mcp\n"

// stdioServer starts `sidecar mcp` in a folder. The server keeps its data in the file of this name there.
func stdioServer(t *testing.T, s *testbed.Sidecar, folder, file string) (toolBed, *mcp.ClientSession) {
	t.Helper()
	b := toolBed{Sidecar: s, t: t, log: shop.Log(filepath.Join(folder, file))}
	cmd := exec.CommandContext(t.Context(), testbed.Binary(), "mcp", "--upstream", "shop", "--", os.Args[0], "shop", "serve", file)
	cmd.Dir, cmd.Env = folder, launch.Environ("SIDECAR_URL="+s.URL(""))
	session, err := b.log.Connect(t.Context(), &mcp.CommandTransport{Command: cmd}, shop.Sessions)
	startMust(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return b, session
}

func TestEachStdioServerHasItsOwnEffectsAndUndos(t *testing.T) {
	t.Parallel()
	for _, differs := range []string{"folder", "command"} {
		t.Run("another "+differs, func(t *testing.T) {
			t.Parallel()
			s := testbed.Start(t, stdioShop+toolRoute)
			folder := t.TempDir()
			otherFolder, otherFile := t.TempDir(), "log"
			if differs == "command" {
				otherFolder, otherFile = folder, "other"
			}
			a, toA := stdioServer(t, s, folder, "log")
			b, toB := stdioServer(t, s, otherFolder, otherFile)
			b.call(toB, "place_order", `{"item":"notes"}`, "executed")
			a.call(toA, "place_order", `{"item":"notes"}`, "executed")
			a.order(toA, "pen", "executed")
			a.order(toA, "pen", "replayed")
			a.undone()
			a.did("order notes", "order pen", "cancel 2")
			b.did("order notes")
		})
	}
}

func TestAnUndoWaitsForItsOwnStdioServerAndARestartedOneIsTheSame(t *testing.T) {
	t.Parallel()
	s := testbed.Start(t, stdioShop+toolRoute+"      attempts: 2\n")
	folder := t.TempDir()
	a, toA := stdioServer(t, s, folder, "log")
	a.order(toA, "pen", "executed")
	startMust(t, toA.Close())
	b, toB := stdioServer(t, s, t.TempDir(), "log")
	b.call(toB, "place_order", `{"item":"ink"}`, "executed")
	if run := s.Abort("r"); run.State != "stuck" || !strings.Contains(run.Reason, filepath.Base(folder)) {
		t.Fatalf("the run is %+v, want it stuck for the server in %s", run, folder)
	}
	_, toA = stdioServer(t, s, folder, "log")
	a.call(toA, "place_order", `{"item":"ink"}`, "executed")
	commandShows(t, s, []string{"runs", "retry", "r"})
	sagaBecomes(t, s, "r", "undone: undone")
	a.did("order pen", "order ink", "cancel 1")
	b.did("order ink")
}

func TestAChosenKeyFromAnotherStdioServerIsAPossibleDuplicate(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]string{"a caller's": "", "a business": "    key: [request.body.item]\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testbed.Start(t, stdioShop+toolRoute+setting)
			a, toA := stdioServer(t, s, t.TempDir(), "log")
			b, toB := stdioServer(t, s, t.TempDir(), "log")
			a.order(toA, "pen", "executed", "key", "k")
			b.order(toB, "pen", "refused possible-duplicate", "key", "k")
			a.did("order pen")
			b.did()
		})
	}
}

func TestACallIsNotReplayedFromAnotherURL(t *testing.T) {
	t.Parallel()
	const routes = `
routes:
  - {name: business, match: POST /business, key: [request.body.order], on_change: replay}
  - {name: plain, match: "POST /{key}"}
  - {name: read, match: GET /read, read: true}
`
	staging, production := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, staging.Config(routes))
	calls := map[string][]string{"/api/business": nil, "/api/derived": nil, "/api/caller": {"Idempotency-Key", "k"}}
	first := map[string]testbed.Answer{}
	for path, headers := range calls {
		first[path] = s.Call("POST", path, `{"order":7}`, headers...).Is(t, http.StatusCreated, "executed")
	}
	s.Call("GET", "/api/read", "", sagaIn("r")...).Is(t, http.StatusCreated, "executed")

	s.Reload(production.Config(routes))
	for path, headers := range calls {
		isPossibleDuplicate(t, s.Call("POST", path, `{"order":7}`, headers...), first[path], fmt.Sprintf("url %q %q", staging.URL, production.URL))
	}
	s.Call("GET", "/api/read", "", sagaIn("r")...).Is(t, http.StatusCreated, "executed")

	// The refusal names these two ways on: the same service at a new address, and another service.
	s.Reload(staging.Config("    dial: " + strings.TrimPrefix(production.URL, "http://") + routes))
	s.Call("POST", "/api/business", `{"order":7}`).Is(t, http.StatusCreated, "replayed")
	s.Reload(production.Config(strings.Replace(routes, "name: business,", "name: business, id: live,", 1)))
	s.Call("POST", "/api/business", `{"order":7}`).Is(t, http.StatusCreated, "executed")
	production.Saw(t, "GET /read", "POST /business")
}

func TestAURLWithAWildcardIsRefused(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"https://*.shop.example", "https://shop.example/*/api", "https://shop.example/{tenant}/api"} {
		s := testbed.New(t, "upstreams:\n  shop:\n    url: '"+url+"'\nroutes: [{name: order, match: POST /orders}]")
		backupCommand(t, s, true, "sidecar.yaml:3: the url of upstream \"shop\" has a wildcard", "check")
	}
}
