package e2e

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const tapeRoutes = `    credentials: [query.sig]
routes:
  - {name: model, match: POST /model, read: true, fingerprint: {ignore: [body.nonce]}}
  - {name: search, match: GET /search, read: true}
  - {name: report, match: POST /reports, mark: {body.ref: '${effect.key}'}, require: size(request.body.text) > 0}
  - {name: mail, match: POST /mail, defer: {status: 200, body: {queued: true}}}
  - {name: roll, match: POST /roll, key: none}
`

// tapeService never gives the same answer twice.
func tapeService(w http.ResponseWriter, r *http.Request, n int) {
	w.Header().Set("Set-Cookie", "session=cookie-secret")
	switch r.URL.Path[strings.LastIndex(r.URL.Path, "/"):] {
	case "/model":
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprintf(w, "data: topic-%d\n\n", n)
		_ = http.NewResponseController(w).Flush()
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	case "/search":
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		_, _ = fmt.Fprintf(zipped, "\xff%s has %d hits", r.URL.Query().Get("q"), n)
		_ = zipped.Close()
	default:
		testbed.Reply(w, http.StatusCreated, fmt.Sprintf(`{"id":%d,"access_token":"issued-secret"}`, n))
	}
}

// tapeAgent plans, searches and reports. Each step is made of the answer before it.
func tapeAgent(t *testing.T, s *testbed.Sidecar, run, token string) (report string) {
	t.Helper()
	call := func(method, path, body string) string {
		t.Helper()
		a := s.Call(method, "/api"+path, body, "Sidecar-Run", run, "Authorization", "Bearer "+token, "X-Session-Token", token)
		if a.Status >= 300 || a.Err != nil {
			t.Fatalf("%s: got %+v", path, a)
		}
		if a.Header.Get("Content-Encoding") == "gzip" {
			unzipped, _ := gzip.NewReader(strings.NewReader(a.Body))
			content, _ := io.ReadAll(unzipped)
			return string(content)
		}
		return strings.Replace(a.Body, "issued-secret", "[hidden]", 1)
	}
	plan := strings.Fields(call("POST", "/model", `{"ask":"plan","nonce":"`+run+`"}`))[1]
	found := call("GET", "/search?q="+plan+"&sig="+token, "")
	report = call("POST", "/reports", fmt.Sprintf(`{"text":"%x","password":"%s"}`, found, token))
	report += call("POST", "/mail", `{}`) + call("POST", "/roll", "") + call("POST", "/roll", "")
	s.Call("POST", "/_sidecar/runs/"+run+"/commit?wait=60s", "").Is(t, http.StatusOK, "")
	return plan + found + report
}

func tapePlaying(t *testing.T, config string, har []byte) *testbed.Sidecar {
	t.Helper()
	s := testbed.New(t, config)
	startMust(t, os.WriteFile(filepath.Join(s.Dir, "run.har"), har, 0o600))
	s.Args = []string{"--tape", "run.har"}
	return s
}

func TestARecordedRunGivesTheSameReportWithItsUpstreamGone(t *testing.T) {
	t.Parallel()
	var report, har string
	t.Run("record", func(t *testing.T) {
		api := testbed.NewUpstream(t, tapeService)
		s := testbed.Start(t, "upstreams:\n  api:\n    url: "+api.URL+"/bot-path-secret-0123\n"+tapeRoutes)
		report = tapeAgent(t, s, "first", "caller-secret")
		var err error
		if har, err = s.Command("tape", "export", "first"); err != nil || strings.Contains(har, "-secret") {
			t.Fatalf("got %v, or a credential: %s", err, har)
		}
		tapeIsValidHAR(t, har, 6)
		if out, err := s.Command("tape", "export", "other"); err == nil || !strings.Contains(out, "not-found") {
			t.Errorf("got %s", out)
		}
	})

	elsewhere := testbed.NewUpstream(t, tapeService)
	s := tapePlaying(t, elsewhere.Config(tapeRoutes), []byte(har))
	s.Serve()
	for _, run := range []string{"second", "third"} {
		if again := tapeAgent(t, s, run, "another-token"); again != report {
			t.Errorf("got %q, want %q", again, report)
		}
	}
	for want, a := range map[string]testbed.Answer{
		`entry 1, POST /model: body.ask was \"plan\" and is now \"other\"; body.n.0 was absent and is now 1.0.`: s.Call("POST", "/api/model", `{"ask":"other","n":[1.0]}`),
		`entry 2, GET /search: path was /search and is now /serach`:                                             s.Call("GET", "/api/serach?q=topic-1", ""),
		"no call to": rawSend(t, s, "CONNECT "+strings.TrimPrefix(testbed.NewUpstream(t, testbed.Created).URL, "http://")+" HTTP/1.1\r\nHost: x\r\n\r\n"),
	} {
		if a.IsProblem(t, http.StatusUnprocessableEntity, "not-on-tape"); !strings.Contains(a.Body, want) {
			t.Errorf("got %s, want %s", a.Body, want)
		}
	}
	s.Call("POST", "/api/reports", `{"text":""}`).IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed")
	if elsewhere.Saw(t); strings.Contains(s.Log(), `\"other\"`) {
		t.Error("the log quotes a body")
	}
	startMust(t, s.Stop())
}

// tapeIsValidHAR checks the fields that version 1.2 requires, and their types.
func tapeIsValidHAR(t *testing.T, text string, entries int) {
	t.Helper()
	var har map[string]any
	startMust(t, json.Unmarshal([]byte(text), &har))
	require := func(at any, fields string) {
		t.Helper()
		for field := range strings.FieldsSeq(fields) {
			path, want, _ := strings.Cut(field, ":")
			value := at
			for name := range strings.SplitSeq(path, ".") {
				object, _ := value.(map[string]any)
				value = object[name]
			}
			if got := fmt.Sprintf("%T", value); !strings.HasPrefix(got, want) {
				t.Errorf("%s is a %s, want a %s", path, got, want)
			}
		}
	}
	require(har, "log.version:string log.creator.name:string log.creator.version:string log.entries:[]")
	all := har["log"].(map[string]any)["entries"].([]any)
	for _, entry := range all {
		require(entry, `time:float cache:map timings.send:float timings.wait:float timings.receive:float request.method:string request.url:string
			request.httpVersion:string request.cookies:[] request.headers:[] request.queryString:[] request.headersSize:float request.bodySize:float
			response.status:float response.statusText:string response.httpVersion:string response.cookies:[] response.headers:[] response.redirectURL:string
			response.content.size:float response.content.mimeType:string response.headersSize:float response.bodySize:float`)
		if _, err := time.Parse(time.RFC3339, fmt.Sprint(entry.(map[string]any)["startedDateTime"])); err != nil {
			t.Error(err)
		}
	}
	if len(all) != entries {
		t.Errorf("the tape has %d entries", len(all))
	}
}

func TestATapeLeavesTheLedgerAlone(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(reloadUndone))
	s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	if out, err := s.Command("tape", "export", "r", "-o", "run.har"); err != nil {
		t.Fatal(out)
	}
	startMust(t, s.Stop())
	s.Args = []string{"--tape", "run.har"}
	s.Serve()
	s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "replayed")
	s.Abort("r")
	startMust(t, s.Stop())
	s.Args = nil
	if s.Serve(); s.Run("r").State != "open" {
		t.Errorf("got %+v", s.Run("r"))
	}
	api.Saw(t, "POST /orders")
}

// The shapes are those that Chrome and Firefox save.
const tapeOfABrowser = `{"log": {"version": "1.2", "creator": {"name": "WebInspector", "version": "537.36"}, "pages": [], "entries": [
  {"request": {"method": "GET", "url": "data:image/png;base64,AA=="}, "response": {"status": 200, "headers": []}},
  {"_priority": "High", "time": 1.25, "cache": {"afterRequest": null}, "timings": {"send": -1, "wait": 0.5},
   "request": {"method": "GET", "url": "https://shop.test/items?b=2&a=1#top", "httpVersion": "http/2.0", "headers": [{"name": ":authority", "value": "shop.test"}], "headersSize": -1},
   "response": {"status": 200, "httpVersion": "http/2.0", "bodySize": null,
     "headers": [{"name": "content-encoding", "value": "br"}, {"name": "content-length", "value": "3"}, {"name": "link", "value": "<a>\n<b>"}],
     "content": {"size": 5, "mimeType": "text/plain", "text": "Y2Fmw6k=", "encoding": "base64"}}},
  {"request": {"method": "POST", "url": "https://shop.test/cart", "postData": {"mimeType": "application/x-www-form-urlencoded", "params": [{"name": "sku", "value": "a b"}]}},
   "response": {"status": 204, "headers": [], "content": {"size": 0, "mimeType": "x-unknown"}}},
  {"request": {"method": "GET", "url": "https://shop.test/blocked"}, "response": {"status": 0, "headers": [], "content": {"size": 0}, "_error": "net::ERR_FAILED"}},
  {"request": {"method": "GET", "url": "https://shop.test/video"}, "response": {"status": 200, "headers": [], "content": {"size": 9000}}}
]}}`

func TestAHARSavedByABrowserPlays(t *testing.T) {
	t.Parallel()
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(tapeOfABrowser)
	startMust(t, err)
	for _, har := range []string{tapeOfABrowser, "\ufeff" + strings.ReplaceAll(tapeOfABrowser, "\n", "\r\n"), wide} {
		s := tapePlaying(t, "upstreams: {shop: {url: 'https://shop.test'}}", []byte(har))
		s.Serve()
		a := s.Call("GET", "/shop/items?a=1&b=2", "").Is(t, http.StatusOK, "replayed")
		if a.Body != "café" || len(a.Header["Link"]) != 2 || a.Header.Get("Content-Encoding") != "" || a.Header.Get("Content-Type") != "text/plain" {
			t.Errorf("got %+v", a)
		}
		s.Call("POST", "/shop/cart", "sku=a+b", "Content-Type", "application/x-www-form-urlencoded").Is(t, http.StatusNoContent, "replayed")
		s.Call("GET", "/shop/blocked", "").IsProblem(t, http.StatusUnprocessableEntity, "not-on-tape")
		s.Call("GET", "/shop/video", "").IsProblem(t, http.StatusUnprocessableEntity, "not-on-tape")

		s.Reload("upstreams: {other: {url: 'https://other.test'}}")
		tunnel := connectTLS(t, s, connectTo(t, s, "shop.test:443"), "shop.test")
		if a := connectPost(tunnel, "/cart", "shop.test"); !strings.Contains(a.Body, "entry 3") {
			t.Errorf("got %+v", a)
		}
		startMust(t, s.Stop())
	}
}

func TestAMalformedTapeNamesTheEntry(t *testing.T) {
	t.Parallel()
	for har, want := range map[string]string{
		strings.Replace(tapeOfABrowser, `"status": 204`, `"status": "204"`, 1):      "entry 3: response.status cannot be a string",
		strings.Replace(tapeOfABrowser, `"status": 204`, `"status": 2040`, 1):       "entry 3: response.status",
		strings.Replace(tapeOfABrowser, `"method": "POST",`, ``, 1):                 "entry 3: request.method",
		strings.Replace(tapeOfABrowser, `https://shop.test/video`, `/video`, 1):     "entry 5: request.url",
		strings.Replace(tapeOfABrowser, `Y2Fmw6k=`, `?`, 1):                         "entry 2: response.content",
		strings.Split(tapeOfABrowser, "/cart")[0]:                                   "entry 3: line 8",
		`{"log": {"entries": [{"request": {"method": "GET", "url": "http://a"}}]}}`: "entry 1: response is missing",
		`[]`: "not a HAR file",
		``:   "not valid JSON",
	} {
		startIsRefused(t, tapePlaying(t, "upstreams: {shop: {url: 'https://shop.test'}}", []byte(har)), "run.har", want)
	}
}
