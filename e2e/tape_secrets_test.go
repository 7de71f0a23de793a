package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func tapeExported(t *testing.T, s *testbed.Sidecar, run string) string {
	t.Helper()
	har, err := s.Command("tape", "export", run)
	if err != nil {
		t.Fatal(har)
	}
	for line := range strings.Lines(har) {
		if strings.Contains(line, "SECRET") {
			t.Errorf("the tape has a credential: %s", line)
		}
	}
	return har
}

func TestATapeHasNoCredentialThatAnAnswerEchoes(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		self := "http://" + r.Host + r.URL.RequestURI()
		w.Header().Set("Location", self)
		w.Header().Set("X-Pin", r.Header.Get("X-Pin"))
		testbed.Reply(w, http.StatusOK, fmt.Sprintf(`{"next":%q,"page_token":"a-cursor-that-is-long"}`, strings.ReplaceAll(self, "&", "&page=2&")))
	})
	s := testbed.Start(t, "upstreams:\n  api:\n    url: "+api.URL+"/bot-SECRET1-0123456789\n    credentials: [query.sig, header.X-Pin]\n"+
		"routes: [{name: search, match: GET /search, read: true}, {name: upload, match: POST /files}]")
	s.Call("GET", "/api/search?q=fares&access_token=SECRET2%2F0123456789&sig=SECRET3-", "", sagaIn("r", "X-Pin", "SECRET4-")...).Is(t, http.StatusOK, "executed")
	form := func(password string) string {
		return "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\n" + password + "\r\n--b--\r\n"
	}
	multipart := sagaIn("r", "Content-Type", "multipart/form-data; boundary=b")
	s.Call("POST", "/api/files", form("SECRET5"), multipart...).Is(t, http.StatusOK, "executed")

	played := tapePlaying(t, "upstreams: {api: {url: 'https://api.test'}}", []byte(tapeExported(t, s, "r")))
	played.Serve()
	played.Call("POST", "/api/files", form("another"), multipart...).Is(t, http.StatusOK, "replayed")
}

func TestARunThatShowsItsModelAnIssuedSecretPlaysWithoutIt(t *testing.T) {
	t.Parallel()
	const routes = "routes: [{name: all, match: 'POST /{path...}'}]"
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		if r.URL.Path == "/payments" {
			testbed.Reply(w, http.StatusOK, `{"client_secret":"pi_1_SECRET_0123456789","token":"something"}`)
		} else {
			w.Header().Set("X-Ratelimit-Tokens-Reset", "2030-01-01T00:00:00Z")
			testbed.Reply(w, http.StatusOK, `{"text":"something was paid at 2030-01-01T00:00:00Z"}`)
		}
	})
	agent := func(s *testbed.Sidecar, outcome string) {
		t.Helper()
		var payment map[string]string
		s.Call("POST", "/api/payments", `{}`, sagaIn("r")...).Is(t, http.StatusOK, outcome).Decode(t, &payment)
		secret := payment["client_secret"]
		s.Call("POST", "/api/confirm/"+secret+"?with="+secret, `{}`, sagaIn("r")...).Is(t, http.StatusOK, outcome)
		report := s.Call("POST", "/api/model", `{"prompt":"The tool said {'client_secret': '`+secret+`'}"}`, sagaIn("r")...).Is(t, http.StatusOK, outcome)
		if report.Body != `{"text":"something was paid at 2030-01-01T00:00:00Z"}` {
			t.Errorf("the report is %s", report.Body)
		}
	}
	s := testbed.Start(t, api.Config(routes))
	agent(s, "executed")
	played := tapePlaying(t, api.Config(routes), []byte(tapeExported(t, s, "r")))
	played.Serve()
	agent(played, "replayed")
	if got := len(api.Seen("")); got != 3 {
		t.Errorf("the upstream saw %d requests, want 3", got)
	}
}

func TestATapeDoesNotPlayALostAnswerAsAnEmptySuccess(t *testing.T) {
	t.Parallel()
	const routes = "routes: [{name: search, match: GET /search, read: true}]"
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		testbed.Reply(w, http.StatusOK, strings.Repeat("x", 4096))
	})
	s := testbed.Start(t, "limits: {response_body: 1KiB}\n"+api.Config(routes))
	s.Call("GET", "/api/search", "", sagaIn("r")...).Is(t, http.StatusOK, "executed")
	played := tapePlaying(t, api.Config(routes), []byte(tapeExported(t, s, "r")))
	played.Serve()
	played.Call("GET", "/api/search", "").IsProblem(t, http.StatusUnprocessableEntity, "not-on-tape")
}
