package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// dedupingUpstream answers a key's first answer again, refuses the body "busy", and loses the answers to the requests numbered lost.
func dedupingUpstream(t *testing.T, lost int) (api *testbed.Upstream, applied func() []string) {
	var mu sync.Mutex
	var bodies []string
	answers := map[string]string{}
	api = testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		mu.Lock()
		defer mu.Unlock()
		body, _ := io.ReadAll(r.Body)
		if string(body) == `"busy"` {
			testbed.Reply(w, http.StatusTooManyRequests, `{}`)
			return
		}
		key := r.Header.Get("Idempotency-Key")
		if answers[key] == "" {
			bodies, answers[key] = append(bodies, string(body)), fmt.Sprintf(`{"id":%d}`, n)
		}
		if n == lost {
			testbed.Drop(w, r, n)
		}
		testbed.Reply(w, http.StatusOK, answers[key])
	})
	return api, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return bodies
	}
}

func dedupingRoute(settings string) string {
	return "defaults: {upstream_key: {header: Idempotency-Key}}\nroutes: [{name: r, match: '* /r', " + settings + "}]"
}

func TestACallersKeyCountsWhereTheUpstreamTakesIt(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: header, match: POST /header, upstream_key: {header: Request-Id}}
  - {name: field, match: POST /field, upstream_key: {field: key}}
  - {name: derived, match: POST /derived, upstream_key: {field: key}, key: derived}
`))
	for i, key := range []string{"a", "b", "a"} {
		own, derived := []string{"executed", "executed", "replayed"}[i], []string{"executed", "replayed", "replayed"}[i]
		s.Call("POST", "/api/header", `{}`, "Request-Id", key).Is(t, http.StatusCreated, own)
		s.Call("POST", "/api/field", `{"key": "`+key+`"}`).Is(t, http.StatusCreated, own)
		s.Call("POST", "/api/derived", `{"key": "`+key+`"}`).Is(t, http.StatusCreated, derived)
	}
	headers, fields := api.Seen("POST /header"), api.Seen("POST /field")
	if len(headers) != 2 || headers[1].Header.Get("Request-Id") != "b" || len(fields) != 2 || fields[1].Body != `{"key": "b"}` || len(api.Seen("POST /derived")) != 1 {
		t.Errorf("the upstream saw %+v", api.Seen(""))
	}
}

func TestAnUnknownPutThatWasOverwrittenGoesOutUnderANewKey(t *testing.T) {
	t.Parallel()
	api, applied := dedupingUpstream(t, 1)
	s := testbed.Start(t, api.Config(dedupingRoute("key: auto")))
	s.Call("PUT", "/api/r", `1`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	s.Call("PUT", "/api/r", `0`).Is(t, http.StatusOK, "executed")
	s.Call("PUT", "/api/r", `1`).Is(t, http.StatusOK, "executed")
	if got := fmt.Sprint(applied()); got != "[1 0 1]" {
		t.Errorf("the upstream applied %s", got)
	}
}

func TestAChangedCallThatSettlesTheFirstIsMarkedAsAReplay(t *testing.T) {
	t.Parallel()
	api, applied := dedupingUpstream(t, 1)
	s := testbed.Start(t, api.Config(dedupingRoute("on_change: replay")))
	s.Call("POST", "/api/r", `100`, "Idempotency-Key", "k")
	got := s.Call("POST", "/api/r", `999`, "Idempotency-Key", "k").Is(t, http.StatusOK, "replayed")
	if got.Header.Get("Idempotent-Replayed") != "true" || fmt.Sprint(applied()) != "[100]" {
		t.Errorf("got %v, and the upstream applied %v", got.Header, applied())
	}
}

func TestAnUndoneKeyStaysReplacedAfterItsSuccessorsTTL(t *testing.T) {
	t.Parallel()
	api, _ := dedupingUpstream(t, 0)
	s := testbed.Start(t, api.Config(dedupingRoute("ttl: 1ms, undo: {request: DELETE /r}")))
	first := s.Call("POST", "/api/r", `1`, "Idempotency-Key", "k", "Sidecar-Run", "a")
	s.Abort("a")
	s.Call("POST", "/api/r", `"busy"`, "Idempotency-Key", "k").Is(t, http.StatusTooManyRequests, "rejected")
	time.Sleep(10 * time.Millisecond)
	if again := s.Call("POST", "/api/r", `1`, "Idempotency-Key", "k").Is(t, http.StatusOK, "executed"); again.Body == first.Body {
		t.Errorf("the undone answer %s came back", again.Body)
	}
}

func TestAnOldRejectionDoesNotUseUpTheUpstreamKeysTime(t *testing.T) {
	t.Parallel()
	api, applied := dedupingUpstream(t, 2)
	s := testbed.Start(t, api.Config(dedupingRoute("timeout: 2s, upstream_key: {header: Idempotency-Key, ttl: 5s}")))
	s.Call("POST", "/api/r", `"busy"`, "Idempotency-Key", "k")
	time.Sleep(5 * time.Second)
	s.Call("POST", "/api/r", `1`, "Idempotency-Key", "k").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	if s.Call("POST", "/api/r", `1`, "Idempotency-Key", "k").Is(t, http.StatusOK, "executed"); len(applied()) != 1 {
		t.Errorf("the upstream applied %v", applied())
	}
}

func TestAnAbortDoesNotResendAPutOverALaterOne(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if n == 1 {
			testbed.Drop(w, r, n)
		}
		testbed.Created(w, r, n)
	})
	s := testbed.Start(t, api.Config(`
routes:
  - {name: r, match: PUT /x, upstream_key: {header: Idempotency-Key, on_abort: resend}, undo: {request: DELETE /x}}
`))
	s.Call("PUT", "/api/x", `{"on":true}`, "Sidecar-Run", "r").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	s.Call("PUT", "/api/x", `{"on":false}`).Is(t, http.StatusCreated, "executed")
	if run := s.Abort("r"); run.State != "stuck" {
		t.Errorf("the run is %+v", run)
	}
	api.Saw(t, "PUT /x", "PUT /x")
}

func TestAQuotedKeyGoesUpstreamAsAStructuredFieldString(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(dedupingRoute("upstream_key: {header: Idempotency-Key, quoted: true}, undo: {request: POST /cancel}")))
	own := s.Call("POST", "/api/r", `1`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed").Effect()
	s.Abort("r")
	s.Call("POST", "/api/r", `2`, "Idempotency-Key", `a"b\c`).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/r", `3`, "Idempotency-Key", `"d"`).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/r", `4`, "Idempotency-Key", `é`).IsProblem(t, http.StatusBadRequest, "bad-request")
	api.Saw(t, "POST /r", "POST /cancel", "POST /r", "POST /r")
	for i, want := range []string{`"` + own + `"`, `"` + own + `-undo-1"`, `"a\"b\\c"`, `"d"`} {
		if got := api.Seen("")[i].Header.Get("Idempotency-Key"); got != want {
			t.Errorf("request %d had the key %s, want %s", i+1, got, want)
		}
	}
}

func TestSettingsForAnUpstreamsQuirksAreRefusedWhereTheyCannotWork(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"upstream_key: {field: key, quoted: true}":                            "cannot be used with field",
		"safe_resend: {when: 'true'}":                                         "safe_resend needs `when` and `ttl`",
		"lookup: {request: GET /r, found: 'true', next_page: {when: 'true'}}": "next_page needs `when` and `query`",
		"undo: {request: DELETE /r, not_found: {read: GET /r}}":               "not_found needs `gone`, and a `read`",
		"undo: {request: DELETE /r, headers: {X-Reason: '${omit()}'}}":        "only in a mark",
	} {
		config := "upstreams: {api: {url: 'http://127.0.0.1:1'}}\nroutes: [{name: r, match: POST /r, " + setting + "}]"
		if out, err := testbed.New(t, config).Command("check"); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s gives %s, want %s", setting, out, want)
		}
	}
}

func TestAPagedLookupShowsAbsenceOnlyIfEveryPageDoes(t *testing.T) {
	t.Parallel()
	for listing, sends := range map[string]int{"whole": 2, "doubtful": 1, "broken": 1, "endless": 1} {
		api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
			switch first := !r.URL.Query().Has("after"); {
			case r.Method == http.MethodPost && n == 1, listing == "broken" && !first:
				testbed.Reply(w, http.StatusInternalServerError, `{}`)
			default:
				testbed.Reply(w, http.StatusOK, fmt.Sprintf(`{"more":%t,"clear":%t}`, first || listing == "endless", !first || listing != "doubtful"))
			}
		})
		s := testbed.Start(t, api.Config(`
routes:
  - name: r
    match: POST /r
    lookup: {request: GET /r, found: "false", absent: lookup.body.clear, settle: 1ms, next_page: {when: lookup.body.more, query: {after: x}}}
`))
		s.Call("POST", "/api/r", `1`).Is(t, http.StatusInternalServerError, "unknown")
		s.Call("POST", "/api/r", `1`)
		if got := len(api.Seen("POST")); got != sends {
			t.Errorf("with a %s listing the call was sent %d times, want %d", listing, got, sends)
		}
	}
}
