package e2e

import (
	"bufio"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAReplayIsTheFirstAnswerWithoutItsCookies(t *testing.T) {
	t.Parallel()
	const body = "\x00\xff\r\nnot text"
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		rawAnswer(w, "HTTP/1.1 103 Early Hints\r\nLink: </early>\r\n\r\nHTTP/1.1 202 Accepted\r\n"+
			"Link: </a>; rel=\"next\"\r\nDate: Tue, 15 Nov 1994 08:12:31 GMT\r\nLink: </b>; rel=\"last\"\r\nExpires: Wed, 16 Nov 1994 08:12:31 GMT\r\n"+
			"Set-Cookie: a=1\r\nSet-Cookie: a=2; Path=/x\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n"+
			"Sidecar-Outcome: forged\r\nSidecar-Other: forged\r\nX-Empty:\r\n\r\n"+body)
	})
	s := testbed.Start(t, api.Config(outcomesRoute))
	first := s.Call("POST", "/api/orders", `{}`)
	s.Crash()
	retry := s.Call("POST", "/api/orders", `{}`)
	for _, tc := range []struct {
		got  testbed.Answer
		more http.Header
	}{
		{first, http.Header{"Sidecar-Outcome": {"executed"}, "Set-Cookie": {"a=1", "a=2; Path=/x"}}},
		{retry, http.Header{"Sidecar-Outcome": {"replayed"}, "Idempotent-Replayed": {"true"}}},
	} {
		want := http.Header{
			"Link": {`</a>; rel="next"`, `</b>; rel="last"`}, "Date": {"Tue, 15 Nov 1994 08:12:31 GMT"}, "Expires": {"Wed, 16 Nov 1994 08:12:31 GMT"},
			"X-Empty": {""}, "Content-Length": {strconv.Itoa(len(body))}, "Sidecar-Effect": {first.Effect()},
		}
		if maps.Copy(want, tc.more); tc.got.Status != http.StatusAccepted || tc.got.Body != body || !maps.EqualFunc(tc.got.Header, want, slices.Equal) {
			t.Errorf("got %+v, want the header %v", tc.got, want)
		}
	}
}

func TestACompressedAnswerIsDecodedForARetryThatCannotReadIt(t *testing.T) {
	t.Parallel()
	const plain = `{"id":1}`
	zipped := keysGzip(plain, 9)
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Encoding", "gzip")
		testbed.Reply(w, http.StatusCreated, zipped)
	})
	s := testbed.Start(t, api.Config(outcomesRoute))
	if a := s.Call("POST", "/api/orders", `{}`, "Accept-Encoding", "gzip").Is(t, http.StatusCreated, "executed"); a.Body != zipped {
		t.Errorf("the first caller got %q", a.Body)
	}
	for accepted, want := range map[string]string{"": plain, "br": plain, "identity": plain, "gzip;q=0, *": plain, "*": zipped, "br, GZIP; q=0.5": zipped} {
		var headers []string
		if accepted != "" {
			headers = []string{"Accept-Encoding", accepted}
		}
		a := s.Call("POST", "/api/orders", `{}`, headers...).Is(t, http.StatusCreated, "replayed")
		if a.Body != want || (a.Header.Get("Content-Encoding") == "gzip") != (want == zipped) {
			t.Errorf("a retry that accepts %q got %+v", accepted, a)
		}
	}
}

func TestAnAnswerPastItsLimitReachesItsCallerButNoRetry(t *testing.T) {
	t.Parallel()
	const limit = 2 << 20
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		if size := r.URL.Query().Get("size"); r.URL.Query().Has("announced") {
			w.Header().Set("Content-Length", size)
		}
		size, _ := strconv.Atoi(r.URL.Query().Get("size"))
		testbed.Reply(w, http.StatusCreated, strings.Repeat("x", size))
	})
	s := testbed.Start(t, api.Config("limits: {response_body: 2MiB}"+outcomesRoute))
	for _, size := range []int{0, limit, limit + 1, 3 * limit} {
		for _, framing := range []string{"&announced", "&chunked"} {
			target := "/orders?size=" + strconv.Itoa(size) + framing
			if a := s.Call("POST", "/api"+target, `{}`).Is(t, http.StatusCreated, "executed"); len(a.Body) != size {
				t.Errorf("%s: the caller got %d bytes", target, len(a.Body))
			}
			if retry := s.Call("POST", "/api"+target, `{}`); size > limit {
				refusalIs(t, retry.IsProblem(t, http.StatusConflict, "result-too-large"), "refused", false)
			} else if len(retry.Is(t, http.StatusCreated, "replayed").Body) != size {
				t.Errorf("%s: the retry got %d bytes", target, len(retry.Body))
			}
			if seen := api.Seen("POST " + target); len(seen) != 1 {
				t.Errorf("%s: the upstream saw %d calls", target, len(seen))
			}
		}
	}
}

const replaysFirstEvent, replaysLastEvent = "data: one\n\n", "data: two\n\n"

// replaysEvents sends one event, and when the gate opens, the last one or with ?cut, none.
func replaysEvents(gate *outcomesGate) testbed.Handler {
	return func(w http.ResponseWriter, r *http.Request, n int) {
		if w.Header().Set("Content-Type", "text/event-stream"); r.URL.Query().Has("announced") {
			w.Header().Set("Content-Length", strconv.Itoa(len(replaysFirstEvent+replaysLastEvent)))
		}
		_, _ = io.WriteString(w, replaysFirstEvent)
		_ = http.NewResponseController(w).Flush()
		gate.hold(func(w http.ResponseWriter, r *http.Request, n int) {
			if r.URL.Query().Has("cut") {
				testbed.Drop(w, r, n)
			}
			_, _ = io.WriteString(w, replaysLastEvent)
		})(w, r, n)
	}
}

// replaysListen posts, and returns once it has the first event, which the upstream sends before the rest.
func replaysListen(t *testing.T, s *testbed.Sidecar, target string) (rest io.Reader, connection io.Closer) {
	t.Helper()
	conn := rawDial(t, s, "POST "+target+" HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}")
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = conn.Close(), resp.Body.Close() })
	event := make([]byte, len(replaysFirstEvent))
	if _, err := io.ReadFull(resp.Body, event); err != nil || string(event) != replaysFirstEvent {
		t.Fatalf("the stream began with %q (error: %v)", event, err)
	}
	return resp.Body, conn
}

func TestAnEventStreamOnARouteIsPassedOnAndRecorded(t *testing.T) {
	t.Parallel()
	for _, query := range []string{"whole", "whole&announced", "cut", "cut&announced", "abandoned"} {
		t.Run(query, func(t *testing.T) {
			t.Parallel()
			gate := newOutcomesGate()
			api := testbed.NewUpstream(t, replaysEvents(gate))
			s := testbed.Start(t, api.Config(outcomesRoute))
			stream, conn := replaysListen(t, s, "/api/orders?"+query)
			cut := strings.HasPrefix(query, "cut")
			if query == "abandoned" {
				_ = conn.Close()
				gate.open()
			} else {
				gate.open()
				if rest, err := io.ReadAll(stream); cut != (err != nil) || !cut && string(rest) != replaysLastEvent {
					t.Errorf("the stream ended with %q (error: %v)", rest, err)
				}
				s.Crash() // the caller has seen the end, so the result is on disk
			}
			if retry := s.Call("POST", "/api/orders?"+query, `{}`); cut {
				retry.IsProblem(t, http.StatusConflict, "outcome-unknown")
			} else if retry.Is(t, http.StatusOK, "replayed").Body != replaysFirstEvent+replaysLastEvent {
				t.Errorf("the retry got %q", retry.Body)
			}
			api.Saw(t, "POST /orders?"+query)
		})
	}
}

// Long credentials move a call's messages out of its record.
func TestACallWithLongCredentialsIsReplayedAndUndone(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(backupRoutes))
	call := func() testbed.Answer {
		return backupOrder(s, strings.Repeat("r", 600), "Sidecar-Run", "r", "Authorization", strings.Repeat("t", 3300))
	}
	call().Is(t, 201, "executed")
	s.Crash()
	call().Is(t, 201, "replayed")
	s.Abort("r")
	api.Saw(t, "POST /orders", "DELETE /orders/1")
}
