package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestConsoleLinkIsGoodForOneSessionAndNothingElse(t *testing.T) {
	t.Parallel()
	s := testbed.Start(t, testbed.NewUpstream(t, testbed.Created).Config(adminRoutes))
	s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	link, err := s.Command("console")
	ticket := adminOf(t, s)
	var ok bool
	if ticket.token, ok = strings.CutPrefix(strings.TrimSpace(link), "http://"+s.Admin+"/#ticket="); err != nil || !ok {
		t.Fatalf("the link is %s (error: %v)", link, err)
	}
	refused := func(a adminAPI, method string, paths ...string) {
		t.Helper()
		for _, path := range paths {
			a.call(method, path, "").IsProblem(t, http.StatusUnauthorized, "unauthorized")
		}
	}
	data := []string{"/v1/attention", "/v1/search?q=r", "/v1/duplicates", "/v1/effects", "/v1/runs"}
	refused(ticket, "GET", data...)
	session := ticket
	session.token = adminOK[admin.IssuedToken](ticket, "POST", "/v1/console/session", "").Token
	refused(ticket, "POST", "/v1/console/session", "/v1/console/tickets")
	refused(session, "POST", "/v1/console/session", "/v1/console/tickets")
	for _, path := range data {
		session.call("GET", path, "").Is(t, http.StatusOK, "")
	}
	for _, mark := range [][2]string{{"Origin", "http://127.0.0.1:1"}, {"Sec-Fetch-Site", "same-site"}} {
		testbed.Send(t.Context(), nil, "POST", "http://"+s.Admin+"/v1/runs/r/abort", "", "Authorization", "Bearer "+session.token, mark[0], mark[1]).
			IsProblem(t, http.StatusUnauthorized, "unauthorized")
	}
	session.call("DELETE", "/v1/console/session", "").Is(t, http.StatusOK, "")
	refused(session, "GET", data...)
	if state := s.Run("r").State; state != "open" {
		t.Errorf("the run is %s", state)
	}
}

func TestConsoleKeepsRepeatsAcrossARestartWithoutCredentials(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("    tenant: single\n    credentials: [body.pin]\nroutes: [{name: order, match: POST /orders, key: [request.body.order]}]"))
	order := func(amount int) testbed.Answer {
		return s.Call("POST", fmt.Sprintf("/api/orders?api_key=hush%d", amount),
			fmt.Sprintf(`{"order":"o-1","amount":%d,"pin":"hush%[1]d","password":"hush%[1]d"}`, amount), "Sidecar-Run", "Trip-9")
	}
	id := order(5).Is(t, http.StatusCreated, "executed").Effect()
	order(5).Is(t, http.StatusCreated, "replayed")
	order(6).IsProblem(t, http.StatusUnprocessableEntity, "key-reused")
	show := func() admin.EffectDetail {
		return adminOK[admin.EffectDetail](adminOf(t, s), "GET", "/v1/effects/"+id, "")
	}
	testbed.Eventually(t, "the refusal is compared", func() bool { return show().Repeats.Refused == 1 })
	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
	s.Serve()

	a, e := adminOf(t, s), show()
	want := []fingerprint.Difference{{Place: "body.amount", Was: "5", Now: "6"}}
	if r := e.Repeats; r == nil || r.Replayed != 1 || len(r.Lines) != 2 || !slices.Equal(r.Lines[1].Differences, want) {
		t.Errorf("the repeats are %+v", r)
	}
	if k := e.KeySource; k.Setting != "[request.body.order]" || !slices.Equal(k.Values, []string{"o-1"}) {
		t.Errorf("the key is from %+v", k)
	}
	if got := adminOK[journal.Series](a, "GET", "/v1/duplicates?last=week", "").Routes; len(got) != 1 || got[0].Count != (journal.Count{Executed: 1, Replayed: 1, Refused: 1}) {
		t.Errorf("the counts are %+v", got)
	}
	for query, want := range map[string][2]int{"search?q=o-1": {0, 1}, "search?q=" + id: {0, 1}, "search?q=Trip-9": {1, 0}, "search?q=o-": {}, "effects?q=RIP-": {0, 1}, "effects?q=nothing": {}} {
		if found := adminOK[admin.SearchResult](a, "GET", "/v1/"+query, ""); [2]int{len(found.Runs), len(found.Effects)} != want {
			t.Errorf("%s found %+v", query, found)
		}
	}
	for _, query := range []string{"search", "duplicates?last=year", "runs?glance=maybe"} {
		a.call("GET", "/v1/"+query, "").IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	api.Saw(t, "POST /orders?api_key=hush5")
}

func TestConsoleTraceURLMustBeAWebAddress(t *testing.T) {
	t.Parallel()
	for _, link := range []string{"javascript:alert('{trace_id}')", "http://localhost:16686/trace/", "http://{trace_id}"} {
		out, err := testbed.New(t, fmt.Sprintf("admin: {trace_url: %q}\nupstreams: {api: {url: 'http://127.0.0.1:1'}}", link)).Command("check")
		if err == nil || !strings.Contains(out, "trace_url must") {
			t.Errorf("%s gave %s", link, out)
		}
	}
}

func TestCommandsPrintNoEscapeCodeFromACall(t *testing.T) {
	t.Parallel()
	const code, inHeader = "\x1b]0;title\a\x1b[2J\u009b31m\u202e", "\u009b31m\u202e" // HTTP lets no ESC into a header
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("X-Answer", inHeader)
		testbed.Reply(w, http.StatusOK, code)
	})
	s := testbed.Start(t, api.Config(adminRoutes))
	id := s.Call("POST", "/api/mails", code, "Content-Type", "text/plain", "X-Note", inHeader, "Idempotency-Key", inHeader,
		"Sidecar-Run", url.PathEscape(code), "Sidecar-Step", url.PathEscape(code)).Is(t, http.StatusOK, "executed").Effect()
	for _, args := range [][]string{
		{"effects", "list"}, {"effects", "show", id}, {"runs", "list"}, {"runs", "show", code}, {"runs", "show", code + "?"}, {"runs", "abort", code, "--dry-run"}, {"runs", "abort", code},
	} {
		for _, args := range [][]string{args, append(args, "--json")} {
			out, _ := s.Command(args...)
			if !strings.Contains(out, "[2J") || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%q printed %q", args, out)
			}
		}
	}
}

func TestTheDemoLeavesAFilledConsoleOpen(t *testing.T) {
	t.Parallel()
	temp := t.TempDir()
	cmd := exec.CommandContext(t.Context(), testbed.Binary(), "demo", "--console")
	cmd.Env = launch.Environ("TMPDIR=" + temp)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	var base, ticket string
	for lines := bufio.NewScanner(out); ticket == "" && lines.Scan(); {
		base, ticket, _ = strings.Cut(strings.TrimSpace(lines.Text()), "#ticket=")
	}
	var session admin.IssuedToken
	var waiting admin.Attention
	testbed.Send(t.Context(), nil, "POST", base+"v1/console/session", "", "Authorization", "Bearer "+ticket).Is(t, http.StatusOK, "").Decode(t, &session)
	testbed.Send(t.Context(), nil, "GET", base+"v1/attention", "", "Authorization", "Bearer "+session.Token).Is(t, http.StatusOK, "").Decode(t, &waiting)
	if waiting.Unknown.Count != 1 || waiting.Stuck.Count != 1 || waiting.Held.Count != 1 || len(waiting.StuckRuns) != 1 {
		t.Errorf("what waits is %+v", waiting)
	}
	var lima admin.RunDetail
	testbed.Send(t.Context(), nil, "GET", base+"v1/runs/trip-lima", "", "Authorization", "Bearer "+session.Token).Is(t, http.StatusOK, "").Decode(t, &lima)
	if len(lima.Effects) != 1 || lima.Effects[0].Repeats == nil || lima.Effects[0].Repeats.Lines[0].Code != "possible-duplicate" {
		t.Errorf("the run with a reworded booking is %+v", lima)
	}
	if err = cmd.Process.Signal(os.Interrupt); err == nil {
		err = cmd.Wait()
	}
	if left, _ := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind (error: %v)", left, err)
	}
}
