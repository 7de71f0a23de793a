package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const uploadRoute = "routes: [{name: upload, match: 'POST /{n}'}]"

// startWithLittleMemory gives a sidecar a budget of 32 MiB.
func startWithLittleMemory(t *testing.T, config string) *testbed.Sidecar {
	t.Helper()
	s := testbed.New(t, config)
	s.Env = []string{"GOMEMLIMIT=128MiB"}
	s.Serve()
	return s
}

// numberedText is a text in which no two pieces are alike.
func numberedText(size int) string {
	text := make([]byte, 0, size+64)
	for len(text) < size {
		text = append(strconv.AppendInt(text, int64(len(text)), 10), " is the offset of this line\n"...)
	}
	return string(text[:size])
}

func gzipOf(t *testing.T, text string) string {
	t.Helper()
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	if _, err := io.WriteString(w, text); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return zipped.String()
}

// replyWithText answers /chunked with no length, /gzip compressed, and any other path with its length.
func replyWithText(t *testing.T, text string) testbed.Handler {
	zipped := gzipOf(t, text)
	return func(w http.ResponseWriter, r *http.Request, _ int) {
		body := text
		switch r.URL.Path {
		case "/gzip":
			body = zipped
			w.Header().Set("Content-Encoding", "gzip")
		case "/chunked":
		default:
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		}
		w.Header().Set("Content-Type", "text/plain")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, body)
	}
}

func atOnce(calls int, call func(n int) testbed.Answer) []testbed.Answer {
	answers := make([]testbed.Answer, calls)
	var tasks sync.WaitGroup
	for n := range answers {
		tasks.Go(func() { answers[n] = call(n) })
	}
	tasks.Wait()
	return answers
}

func TestWhileTheMemoryBudgetIsFullRequestsAreRefusedAndAnswersAreKept(t *testing.T) {
	t.Parallel()
	release, text := make(chan struct{}), numberedText(6<<20)
	reply := replyWithText(t, text)
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if !strings.HasPrefix(r.URL.Path, "/upload") {
			reply(w, r, n)
			return
		}
		select {
		case <-release:
			testbed.Created(w, r, n)
		case <-r.Context().Done():
		}
	})
	// The timeout is shorter than an answer's wait for memory.
	s := startWithLittleMemory(t, api.Config("routes: [{name: report, match: POST /report, timeout: 4s}, {name: upload, match: 'POST /{n}', timeout: 5m}]"))
	zipped := gzipOf(t, strings.Repeat("x", 24<<20))
	upload := func(n int) testbed.Answer {
		return s.Call("POST", fmt.Sprint("/api/upload", n), zipped, "Content-Encoding", "gzip", "Content-Type", "application/octet-stream")
	}

	const fit = 2 // one in the budget, and one outside it
	answers := make(chan testbed.Answer, fit)
	for n := range fit {
		go func() { answers <- upload(n) }()
	}
	testbed.Eventually(t, "the uploads that fit are sent", func() bool { return len(api.Seen("")) == fit })
	got := atOnce(3, func(n int) testbed.Answer {
		if n == 0 {
			return upload(fit)
		}
		return s.Call("POST", []string{"/api/report", "/api/chunked"}[n-1], "{}")
	})
	if refused := got[0].IsProblem(t, http.StatusServiceUnavailable, "overloaded"); refused.Header.Get("Retry-After") == "" || len(api.Seen("POST /upload")) != fit {
		t.Errorf("got %v, and the upstream saw %d uploads", refused.Header, len(api.Seen("POST /upload")))
	}
	for _, answer := range append(got[1:], s.Call("POST", "/api/report", "{}")) {
		if answer.Err != nil || answer.Body != text {
			t.Errorf("got %d %s with %d bytes (error: %v), want the whole answer", answer.Status, answer.Outcome(), len(answer.Body), answer.Err)
		}
	}
	close(release)
	for range fit {
		(<-answers).Is(t, http.StatusCreated, "executed")
	}
	upload(fit).Is(t, http.StatusCreated, "executed")
	if len(api.Seen("")) != fit+3 {
		t.Errorf("the upstream saw %d calls", len(api.Seen("")))
	}
}

func TestCallsThatTogetherPassTheMemoryBudgetAreServedInTurn(t *testing.T) {
	t.Parallel()
	text := numberedText(5 << 20)
	api := testbed.NewUpstream(t, replyWithText(t, text))
	s := startWithLittleMemory(t, api.Config("routes: [{name: upload, match: 'POST /{n}', undo: {request: 'DELETE /${request.params.n}'}}]"))
	const calls = 8
	for _, outcome := range []string{"executed", "replayed"} {
		for _, answer := range atOnce(calls, func(n int) testbed.Answer {
			return s.Call("POST", fmt.Sprint("/api/", n), text, "Content-Type", "text/plain", "Sidecar-Run", "r")
		}) {
			if answer.Is(t, http.StatusCreated, outcome).Body != text {
				t.Errorf("an answer that was %s has %d other bytes", outcome, len(answer.Body))
			}
		}
	}
	run := s.Abort("r")
	if run.State != "undone" || len(api.Seen("POST")) != calls || len(api.Seen("DELETE")) != calls {
		t.Errorf("the run is %s, and the upstream saw %d calls and %d undos", run.State, len(api.Seen("POST")), len(api.Seen("DELETE")))
	}
}

func TestALargeAnswerIsReplayedWholeAfterACrashAndFromABackup(t *testing.T) {
	t.Parallel()
	text := numberedText(3<<20 + 1)
	api := testbed.NewUpstream(t, replyWithText(t, text))
	s, restored := testbed.New(t, api.Config(uploadRoute)), testbed.New(t, api.Config(uploadRoute))
	s.Env, restored.Env = []string{testbed.StoredSecret}, []string{testbed.StoredSecret}
	s.Serve()
	paths := []string{"/api/sized", "/api/chunked", "/api/gzip"}
	for _, path := range paths {
		s.Call("POST", path, "{}").Is(t, http.StatusCreated, "executed")
	}
	s.Crash()
	file := s.Dir + "/ledger.backup"
	backupCommand(t, s, false, "", "backup", file)
	backupCommand(t, restored, false, "", "restore", file)
	restored.Serve()
	for _, s := range []*testbed.Sidecar{s, restored} {
		for _, path := range paths {
			got := s.Call("POST", path, "{}").Is(t, http.StatusCreated, "replayed")
			if h := got.Header; got.Body != text || h.Get("Content-Length") != strconv.Itoa(len(text)) || h.Get("Content-Encoding") != "" || h.Get("Idempotent-Replayed") != "true" {
				t.Errorf("%s: got %d bytes with %v", path, len(got.Body), h)
			}
		}
	}
	api.Saw(t, "POST /sized", "POST /chunked", "POST /gzip")
}

func TestAReplayWhoseAnswerIsRemovedMeanwhileEndsInAnError(t *testing.T) {
	t.Parallel()
	text := numberedText(30 << 20) // more than the sockets hold
	api := testbed.NewUpstream(t, replyWithText(t, text))
	s := testbed.Start(t, api.Config("routes: [{name: upload, match: 'POST /{n}', ttl: 3s, window: 3s}]"))
	var replay *http.Response
	testbed.Eventually(t, "a retry comes before the effect has expired", func() bool {
		req, err := http.NewRequestWithContext(t.Context(), "POST", s.URL("/api/chunked"), strings.NewReader("{}"))
		startMust(t, err)
		replay, err = (&http.Transport{DisableKeepAlives: true}).RoundTrip(req) //nolint:bodyclose // the test reads the last one, and closes it
		startMust(t, err)
		if replay.Header.Get("Sidecar-Outcome") == "replayed" {
			return true
		}
		startMust(t, replay.Body.Close())
		return false
	})
	defer func() { _ = replay.Body.Close() }()
	testbed.Eventually(t, "the ledger no longer has the answer", func() bool {
		file := filepath.Join(t.TempDir(), "ledger.backup")
		backupCommand(t, s, false, "", "backup", file)
		defer func() { _ = os.Remove(file) }()
		info, err := os.Stat(file)
		startMust(t, err)
		return info.Size() < 1<<20
	})
	got, err := io.ReadAll(replay.Body)
	if err == nil || !strings.HasPrefix(text, string(got)) {
		t.Errorf("got %d bytes, and the error %v", len(got), err)
	}
	testbed.Eventually(t, "the log says why", func() bool { return strings.Contains(s.Log(), "a replay was cut off") })
}

func TestBodiesThatWouldTakeManyTimesTheirSizeAreRefused(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("  tools: {protocol: mcp, url: '"+api.URL+"/mcp'}\n"+
		"routes: [{name: upload, upstream: api, match: POST /files, mark: {body.ref: '${effect.id}'}}]"))
	upload := func(parts int, header string) testbed.Answer {
		body := strings.Repeat("--b\r\n"+header+"\r\n\r\n", parts) + "--b--\r\n"
		return s.Call("POST", "/api/files", gzipOf(t, body), "Content-Type", "multipart/form-data; boundary=b", "Content-Encoding", "gzip")
	}
	upload(1, strings.Repeat("a\r\n", 1<<20)).IsProblem(t, http.StatusRequestEntityTooLarge, "too-large")
	upload(1000, strings.Repeat("a\r\n", 101)).IsProblem(t, http.StatusRequestEntityTooLarge, "too-large")
	upload(1000, "a: "+strings.Repeat("b", 5000)+"\r\n").IsProblem(t, http.StatusRequestEntityTooLarge, "too-large")
	s.Call("POST", "/api/files", strings.Repeat("ref&", 1<<20), "Content-Type", "application/x-www-form-urlencoded").IsProblem(t, http.StatusBadRequest, "bad-request")
	wide := s.Call("POST", "/tools", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","arguments":{`+strings.Repeat(`"":0,`, 200_000)+`"":0}}}`)
	if wide.Status != http.StatusRequestEntityTooLarge || !strings.Contains(wide.Body, "more than 200000 members") {
		t.Errorf("a wide tool call got %d %s", wide.Status, wide.Body)
	}
	api.Saw(t)
	upload(1000, strings.Repeat("a\r\n", 100)).Is(t, http.StatusCreated, "executed")
}

func TestAnExpressionsErrorQuotesNothingOfALargeBody(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`routes: [{name: upload, match: POST /files, require: "request.body[request.body.password] == 1"}]`))
	const secret = "correct-horse-battery-staple"
	got := s.Call("POST", "/api/files", fmt.Sprintf(`{"password":%q,"text":%q}`, secret, numberedText(2<<20)))
	if got.Code() != "requirement-failed" || !strings.Contains(got.Body, "no such key") || strings.Contains(got.Body+s.Log(), secret) {
		t.Errorf("got %d %s", got.Status, got.Body)
	}
	api.Saw(t)
}

func TestCallersThatHangUpGiveTheirMemoryBack(t *testing.T) {
	t.Parallel()
	text := numberedText(8 << 20)
	api := testbed.NewUpstream(t, replyWithText(t, text))
	s := startWithLittleMemory(t, api.Config(uploadRoute))
	for range 30 { // their replays would fill the budget twice
		req, err := http.NewRequestWithContext(t.Context(), "POST", s.URL("/api/report"), strings.NewReader("text"))
		startMust(t, err)
		resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
		startMust(t, err)
		startMust(t, resp.Body.Close())
		if resp.StatusCode != http.StatusCreated {
			t.Fatalf("got %d %v", resp.StatusCode, resp.Header)
		}
	}
	api.Saw(t, "POST /report")
}
