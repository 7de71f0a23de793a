package e2e

import (
	"fmt"
	"net/http"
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

// Format 2 hashed no target header and few credentials. These tests hold its effects, and those of later formats, to today's rules.

const storedAccountsConfig = `
upstreams:
  api: {url: "http://shop.test", dial: "%[1]s"}
  each: {url: "http://each.test", dial: "%[1]s", tenant: credentials}
  shop: {protocol: mcp}
defaults: {ttl: 36500d, window: 36500d, wait: 100ms}
runs: {idle: 36500d}
routes:
  - {name: order, upstream: api, match: "POST /orders/{case}", undo: {request: "DELETE /orders/${request.params.case}"}}
  - {name: refund, upstream: api, match: "POST /refunds/{case}", key: [request.params.case]}
  - {name: payout, upstream: api, match: "POST /payouts/{case}", approval: {timeout: 36500d}}
  - {name: note, upstream: api, match: "POST /notes/{case}", key: none}
  - {name: file, upstream: api, match: POST /files, fingerprint: {ignore: [body.meta.sent_at]}}
  - {name: read, upstream: api, match: GET /file, read: true}
  - {name: hook, upstream: api, match: "POST /push/{token}"}
  - {name: customer, upstream: each, match: "POST /orders/{case}"}
  - {name: tool, upstream: shop, match: tool place_order, undo: {tool: cancel_order, arguments: {id: "${response.body.structuredContent.id}"}}}
`

// storedCalls each made one effect, whose answer is its path.
var storedCalls = map[string][]string{
	"/api/orders/target":  {"X-Org-Id", "b"},
	"/api/orders/keyed":   {"X-Org-Id", "b", "Idempotency-Key", "k"},
	"/api/orders/token":   {"X-Auth-Token", "SECRET-ada"},
	"/api/orders/both":    {"Authorization", "Bearer app", "Private-Token", "SECRET-ada"},
	"/api/orders/cookie":  {"X-Api-Key", "app", "Cookie", "session=ada; _ga=1"},
	"/api/orders/signed":  tenantsOAuth("ada", "1").headers,
	"/api/orders/context": {"If-Match", "1"},
	"/api/orders/in-run":  {"Sidecar-Run", "open", "X-Org-Id", "b", "Private-Token", "SECRET-ada", "Idempotency-Key", "in-run"},
	"/api/refunds/7":      {"Xero-Tenant-Id", "A"},
	"/api/push/SECRET":    nil,
	"/each/orders/token":  {"X-Auth-Token", "SECRET-ada"},
	"/each/orders/both":   {"X-Api-Key", "app", "X-Auth-Token", "SECRET-ada"},
}

func storedAccountsBed(t *testing.T, lose string) (*testbed.Upstream, *testbed.Sidecar) {
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		switch r.URL.Path {
		case lose:
			testbed.Drop(w, r, n)
		case "/orders/rejected-first":
			testbed.Reply(w, map[bool]int{true: http.StatusCreated, false: http.StatusTooManyRequests}[lose == ""], `{}`)
		default:
			testbed.Reply(w, http.StatusCreated, fmt.Sprintf(`{"stored":%t}`, lose != ""))
		}
	})
	s := testbed.New(t, fmt.Sprintf(storedAccountsConfig, strings.TrimPrefix(api.URL, "http://")))
	s.Env = []string{testbed.StoredSecret}
	return api, s
}

// storedToolServer has the same command and folder on every machine.
func storedToolServer(t *testing.T, s *testbed.Sidecar) (toolBed, *mcp.ClientSession) {
	b := toolBed{Sidecar: s, t: t, log: shop.Log(filepath.Join(t.TempDir(), "log"))}
	cmd := exec.CommandContext(t.Context(), testbed.Binary(), "mcp", "--upstream", "shop", "--", "sh", "-c", `exec "$SHOP" shop serve "$LOG"`)
	cmd.Dir, cmd.Env = "/", launch.Environ("SIDECAR_URL="+s.URL(""), "SHOP="+os.Args[0], "LOG="+string(b.log))
	session, err := b.log.Connect(t.Context(), &mcp.CommandTransport{Command: cmd}, shop.Sessions)
	startMust(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return b, session
}

func writeStoredAccounts(t *testing.T, file string) {
	_, s := storedAccountsBed(t, "/notes/lost")
	s.Serve()
	for path, headers := range storedCalls {
		s.Call("POST", path, `{}`, headers...).Is(t, http.StatusCreated, "executed")
	}
	upload(s, "/api/files", "a", "1").Is(t, http.StatusCreated, "executed")
	s.Call("GET", "/api/file", "", sagaIn("reads", "Range", "bytes=0-4")...).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/notes/lost", `{}`, "X-Org-Id", "b").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	s.Call("POST", "/api/orders/rejected-first", `{}`, "X-Org-Id", "b").Is(t, http.StatusTooManyRequests, "rejected")
	approvalJudge(t, s, approvalHeld(t, s.Call("POST", "/api/payouts/approved", `{}`, "X-Account", "sandbox")), "approve")
	approvalJudge(t, s, approvalHeld(t, s.Call("POST", "/api/payouts/denied", `{}`, "X-Account", "sandbox")), "deny")
	tools, session := storedToolServer(t, s)
	tools.order(session, "pen", "executed")
	backupCommand(t, s, false, "", "backup", file)
}

func TestAStoredEffectKeepsItsAccountAndItsRetries(t *testing.T) {
	t.Parallel()
	testbed.EachFormat(t, 2, "accounts.backup", writeStoredAccounts, func(t *testing.T, file string) {
		api, s := storedAccountsBed(t, "")
		backupCommand(t, s, false, "", "restore", file)
		s.Serve()
		for _, run := range []string{"open", "reads", "r"} { // a restore halts the runs that were open
			commandShows(t, s, []string{"runs", "retry", run, "--force"})
		}
		post := func(path string, headers ...string) testbed.Answer { return s.Call("POST", path, `{}`, headers...) }
		exactRetriesAreReplayed := func() {
			t.Helper()
			replays := []testbed.Answer{upload(s, "/api/files", "a", "1"), s.Call("GET", "/api/file", "", sagaIn("reads", "Range", "bytes=0-4")...)}
			for path, headers := range storedCalls {
				replays = append(replays, post(path, headers...))
			}
			for _, a := range replays {
				if a.Is(t, http.StatusCreated, "replayed").Body != `{"stored":true}` {
					t.Errorf("effect %s was replayed as %s", a.Effect(), a.Body)
				}
			}
			post("/api/notes/lost", "X-Org-Id", "b").IsProblem(t, http.StatusConflict, "outcome-unknown")
		}
		exactRetriesAreReplayed()

		post("/api/orders/token", "X-Auth-Token", "bob").IsProblem(t, http.StatusConflict, "credentials-changed")
		post("/api/orders/token").IsProblem(t, http.StatusConflict, "credentials-changed")
		post("/api/orders/both", "Authorization", "Bearer app").IsProblem(t, http.StatusConflict, "credentials-changed")
		post("/api/orders/cookie", "X-Api-Key", "app").IsProblem(t, http.StatusConflict, "credentials-changed")
		post("/api/orders/context", "If-Match", "2").IsProblem(t, http.StatusConflict, "possible-duplicate")
		post("/api/orders/in-run", "Sidecar-Run", "open", "X-Org-Id", "b", "Private-Token", "SECRET-ada").Is(t, http.StatusCreated, "replayed")
		post("/api/payouts/denied", "X-Account", "sandbox").IsProblem(t, http.StatusForbidden, "approval-denied")
		approvalHeld(t, post("/api/payouts/approved", "X-Account", "live"))
		approvalHeld(t, post("/api/payouts/approved"))
		api.Saw(t)

		// Each of these is a new effect. Those with no header have the very hash that format 2 gave the stored one.
		newCalls := [][]string{
			{"/api/orders/target", "X-Org-Id", "c"}, {"/api/orders/target"}, {"/api/orders/keyed", "Idempotency-Key", "k"}, {"/api/refunds/7"},
			{"/api/refunds/7", "Xero-Tenant-Id", "B"}, {"/each/orders/token", "X-Auth-Token", "bob"}, {"/each/orders/token"}, {"/each/orders/both", "X-Api-Key", "app"},
			{"/api/payouts/approved", "X-Account", "sandbox"}, {"/api/orders/rejected-first", "X-Org-Id", "b"},
		}
		for _, outcome := range []string{"executed", "replayed"} {
			for _, call := range newCalls {
				post(call[0], call[1:]...).Is(t, http.StatusCreated, outcome)
			}
			s.Call("GET", "/api/file", "", sagaIn("reads", "Range", "bytes=5-9")...).Is(t, http.StatusCreated, outcome)
			s.Crash()
			exactRetriesAreReplayed()
		}
		post("/api/notes/lost").Is(t, http.StatusCreated, "executed")
		if sent := len(api.Seen("")); sent != len(newCalls)+2 {
			t.Errorf("the upstream saw %d requests, want %d", sent, len(newCalls)+2)
		}

		if shown := adminOf(t, s).call("GET", "/v1/effects", "").Body + adminOf(t, s).call("GET", "/v1/effects/"+s.Run("open").Effects[0].ID, "").Body; strings.Contains(shown, "SECRET") {
			t.Errorf("a credential shows in %s", shown)
		}
		sagaIs(t, s.Abort("open"), "undone: undone")
		undos := api.Seen("DELETE")
		if !slices.EqualFunc(undos, []string{"DELETE /orders/in-run"}, func(seen testbed.Seen, line string) bool { return seen.Line == line }) {
			t.Fatalf("the undos were %+v", undos)
		}
		undoWantHeaders(t, undos[0], "X-Org-Id", "b", "Private-Token", "SECRET-ada")

		tools, session := storedToolServer(t, s)
		tools.order(session, "pen", "replayed")
		tools.undone()
		tools.did("cancel 1")
	})
}
