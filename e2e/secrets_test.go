package e2e

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// showsNoSecret reads all that people are shown of a run, and wants none of the secrets and all of the plain texts there.
func showsNoSecret(t *testing.T, s *testbed.Sidecar, run string, secrets []string, plain ...string) {
	t.Helper()
	operator := adminOf(t, s)
	har, err := s.Command("tape", "export", run)
	startMust(t, err)
	var details string
	for _, e := range s.Run(run).Effects {
		details += operator.call("GET", "/v1/effects/"+e.ID, "").Is(t, http.StatusOK, "").Body + commandShows(t, s, []string{"effects", "show", e.ID})
	}
	lists := operator.call("GET", "/v1/effects", "").Body + operator.call("GET", "/v1/runs/"+run, "").Body + operator.call("GET", "/v1/attention", "").Body
	for place, shown := range map[string]string{"the tape": har, "an effect": details, "a list": lists, "the log": s.Log()} {
		for _, secret := range secrets {
			if i := strings.Index(shown, secret); i >= 0 {
				t.Errorf("%s shows %s", place, shown[max(0, i-60):i+len(secret)])
			}
		}
	}
	for _, text := range plain {
		if !strings.Contains(har, text) || !strings.Contains(details, text) {
			t.Errorf("%s is hidden, though it is no secret", text)
		}
	}
}

func TestSecretsAreHiddenByNameByValueAndInURLs(t *testing.T) {
	t.Parallel()
	const routes = "routes: [{name: all, match: 'POST /{case}'}]"
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		_, password, _ := r.BasicAuth()
		switch r.URL.Path {
		case "/keys":
			testbed.Reply(w, http.StatusOK, `{"AccessKeyId":"PLAIN1","SecretAccessKey":"SECRET1","token":"SECRET2-of-some-length","next_page_token":"PLAIN2-of-some-length"}`)
		case "/xml":
			_, _ = io.WriteString(w, `<Credentials><SessionToken>SECRET3</SessionToken><Expiration>PLAIN3</Expiration></Credentials>`)
		case "/echo":
			w.Header().Set("Content-Encoding", "gzip")
			w.Header().Set("X-Amz-Crc32", "OF-THE-GZIP")
			w.Header().Set("X-Seen", r.Header.Get("X-Functions-Key"))
			compressed := gzip.NewWriter(w)
			_, _ = fmt.Fprintf(compressed, `{"you_sent":%q,"note":"the key is %s."}`, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), url.QueryEscape(r.Header.Get("X-Functions-Key")))
			_ = compressed.Close()
		case "/basic":
			testbed.Reply(w, http.StatusOK, fmt.Sprintf(`{"message":"welcome, %s"}`, password))
		case "/login":
			w.Header().Set("Location", "https://app.test/done?state=PLAIN4#access_token=SECRET4")
			testbed.Reply(w, http.StatusOK, `{"database":"postgres://app:SECRET5@db.test/main","text":"{\"api_key\":\"SECRET6\"}"}`)
		default:
			_, _ = io.Copy(w, r.Body)
		}
	})
	form := []string{"Content-Type", "application/x-www-form-urlencoded"}
	agent := func(s *testbed.Sidecar, outcome string) {
		t.Helper()
		for _, call := range []struct {
			path, body string
			headers    []string
		}{
			{"/keys", `{}`, []string{"Ocp-Apim-Subscription-Key", "SECRET7", "DD-APPLICATION-KEY", "SECRET8"}},
			{"/xml", `{}`, nil},
			{"/echo", `{}`, []string{"Authorization", "Bearer SECRET9abc", "X-Functions-Key", "SECRET10/a+b=="}},
			{"/basic", `{}`, []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte("ada:SECRET11"))}},
			{"/login?subscription-key=SECRET12&shop=PLAIN5", `{}`, nil},
			{"/users", `{"new_password":"SECRET13","oldPassword":"SECRET14","password_expires_at":"PLAIN6"}`, nil},
			{"/cards", `{"number":4242424242424242,"note":"or 5555 5555 5555 4444","cvc":"SECRET15","order":"4242424242424241"}`, nil},
			{"/form", "card%5Bnumber%5D=378282246310005&user%5Bpassword%5D=SECRET16&name=PLAIN7", form},
		} {
			s.Call("POST", "/api"+call.path, call.body, sagaIn("r", call.headers...)...).Is(t, http.StatusOK, outcome)
		}
	}
	s := testbed.Start(t, api.Config(routes))
	agent(s, "executed")
	s.Commit("r") // no credential is kept from here on
	showsNoSecret(t, s, "r", []string{"SECRET", "4242424242424242", "5555 5555", "378282246310005"},
		"PLAIN1", "PLAIN2", "PLAIN3", "PLAIN4", "PLAIN5", "PLAIN6", "PLAIN7", "4242424242424241")

	har, err := s.Command("tape", "export", "r")
	startMust(t, err)
	if strings.Contains(har, "OF-THE-GZIP") {
		t.Error("the tape has a decoded body with the checksum of the compressed one")
	}
	played := tapePlaying(t, api.Config(routes), []byte(har))
	played.Serve()
	agent(played, "replayed")
	// What is hidden from people is still given to a retry.
	if again := s.Call("POST", "/api/xml", `{}`, sagaIn("r")...).Is(t, http.StatusOK, "replayed"); !strings.Contains(again.Body, "SECRET3") {
		t.Errorf("the retry got %s", again.Body)
	}
}

func TestATokenInAPathIsHidden(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ settings, match, undo, path string }{
		"a bot's":      {"", "/{bot}/send", "/${request.params.bot}/delete", "/bot123:SECRET/send"},
		"Slack's":      {"", "/{path...}", "/${request.path}", "/services/T01/B02/SECRETabcdefghijklmnopqr"},
		"a webhook's":  {"", "/api/webhooks/{id}/{rest}", "/${request.path}/last", "/api/webhooks/123456789012345678/SECRET-abcdefghijklmnop"},
		"one named so": {"", "/push/{token}", "/push/${request.params.token}", "/push/SECRET"},
		"a listed one": {"    credentials: [path.code]\n", "/in/{code}.json", "/out/${request.params.code}", "/in/SECRET.json"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"DELETE": {sagaSays(400, `{}`)}})
			config := api.Config(fmt.Sprintf("%sroutes: [{name: send, match: 'POST %s', undo: {request: 'DELETE %s'}}]", tc.settings, tc.match, tc.undo))
			s := testbed.Start(t, config)
			s.Call("POST", "/api"+tc.path, `{}`, sagaIn("r")...).Is(t, http.StatusCreated, "executed")
			if plan := commandShows(t, s, []string{"runs", "abort", "r", "--dry-run"}, "DELETE"); strings.Contains(plan, "SECRET") {
				t.Errorf("the plan shows the token: %s", plan)
			}
			s.Abort("r")
			if undos := api.Seen("DELETE"); len(undos) != 1 || !strings.Contains(undos[0].Line, "SECRET") {
				t.Errorf("the undo went out as %+v", undos)
			}
			showsNoSecret(t, s, "r", []string{"SECRET"})

			played := tapePlaying(t, config, []byte(tapeExported(t, s, "r")))
			played.Serve()
			played.Call("POST", "/api"+tc.path, `{}`).Is(t, http.StatusCreated, "replayed")
			s.Kill()
			for file, content := range tenantsFiles(t, s.DataDir()) {
				if strings.Contains(string(content), "SECRET") {
					t.Errorf("%s has the token in the clear", file)
				}
			}
		})
	}
}

func TestACredentialInThePathFollowsTheTenant(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	const routes = "\nroutes: [{name: send, match: 'POST /{bot}/send'}]"
	s := testbed.Start(t, api.Config("    credentials: [path.bot]"+routes))
	s.Call("POST", "/api/one/send", `{}`).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/two/send", `{}`).IsProblem(t, http.StatusConflict, "credentials-changed")
	s.Reload(api.Config("    credentials: [path.bot]\n    tenant: single" + routes))
	s.Call("POST", "/api/two/send", `{}`).Is(t, http.StatusCreated, "replayed")
	api.Saw(t, "POST /one/send")
	backupCommand(t, testbed.New(t, api.Config("    credentials: [path.robot]"+routes)), true, "no route of upstream \"api\" has {robot}", "check")
}

func TestAnExpressionsErrorQuotesNoSecret(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes: [{name: r, match: POST /x, require: 'request.body[request.body[request.query.field]] == 1'}]"))
	for _, field := range []string{"new_password", "card"} {
		refused := s.Call("POST", "/api/x?field="+field, `{"new_password":"SECRET-1","card":"4242424242424242"}`).IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed")
		testbed.Eventually(t, "the refusal is logged", func() bool { return strings.Contains(s.Log(), "no such key") })
		if shown := refused.Body + s.Log(); strings.Contains(shown, "SECRET") || strings.Contains(shown, "4242") {
			t.Errorf("a secret shows in %s", shown)
		}
	}
}
