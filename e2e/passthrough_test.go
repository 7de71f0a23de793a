package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func passthroughHasNoHints(t *testing.T, a testbed.Answer) {
	t.Helper()
	for _, name := range []string{"Retry-After", "X-Should-Retry", "Stripe-Should-Retry", "Sidecar-Outcome", "Sidecar-Effect"} {
		if value := a.Header.Get(name); value != "" {
			t.Errorf("an unmatched call got %s: %s", name, value)
		}
	}
}

// A signature holds if every byte that it can cover arrives as it was written.
func TestTheUpstreamGetsTheCallersOwnBytes(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	host, arrived := listener.Addr().String(), make(chan string, 16)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			var raw bytes.Buffer
			if req, err := http.ReadRequest(bufio.NewReader(io.TeeReader(conn, &raw))); err == nil {
				_, _ = io.Copy(io.Discard, req.Body)
			}
			arrived <- raw.String()
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
			_ = conn.Close()
		}
	}()
	s := testbed.Start(t, "upstreams: {api: {url: 'http://"+host+"'}}\nroutes: [{name: put, match: 'PUT /files/{name...}'}]")
	const body = "--b\r\nContent-Disposition: form-data; name=\"z\"\r\n\r\n1\r\n--b--\r\n"
	rest := fmt.Sprintf(" HTTP/1.1\r\nx-amz-date: 20260101T000000Z\r\nhost: %s\r\nX-lower-UPPER: a,  b\r\ncookie: b=2;a=1\r\nX-lower-UPPER: c\r\nX-Empty: \r\n"+
		"authorization: AWS4-HMAC-SHA256 Credential=AKID/20260101/r/s3/aws4_request, SignedHeaders=host;x-amz-date, Signature=ab\r\n"+
		"content-type: multipart/form-data; boundary=b\r\ncontent-length: %d\r\n\r\n%s", host, len(body), body)
	for method, outcome := range map[string]string{"PUT": "executed", "POST": ""} {
		for _, prefix := range []string{"/api", "http://" + host} {
			for _, target := range []string{"/files/a%2Fb?x=1;y=2", "/files//./%7e%zz|é?b=+&a=%2f&&"} {
				rawSend(t, s, method+" "+prefix+target+rest).Is(t, http.StatusNoContent, outcome)
				if got, want := <-arrived, method+" "+target+rest; got != want {
					t.Errorf("the upstream got\n%q, want\n%q", got, want)
				}
			}
		}
	}
}

func TestAnUnmatchedAnswerKeepsItsShape(t *testing.T) {
	t.Parallel()
	answers := map[string]string{
		"head":      "HTTP/1.1 200 OK\r\nContent-Length: 1234\r\nConnection: close\r\n\r\n",
		"unchanged": "HTTP/1.1 304 Not Modified\r\nETag: \"x\"\r\nConnection: close\r\n\r\n",
		"bare":      "HTTP/1.0 200 OK\r\n\r\nuntil the end",
		"lost":      "",
	}
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) { rawAnswer(w, answers[r.URL.Path[1:]]) })
	s := testbed.Start(t, api.Config(outcomesRoute))
	if a := s.Call("HEAD", "/api/head", "").Is(t, http.StatusOK, ""); a.Header.Get("Content-Length") != "1234" {
		t.Errorf("HEAD got %+v", a)
	}
	if a := s.Call("GET", "/api/unchanged", "").Is(t, http.StatusNotModified, ""); len(a.Header) != 1 || a.Header.Get("ETag") != `"x"` {
		t.Errorf("304 came as %+v", a)
	}
	for _, version := range []string{"1.1", "1.0"} {
		if a := rawSend(t, s, "GET /api/bare HTTP/"+version+"\r\nHost: localhost\r\n\r\n").Is(t, http.StatusOK, ""); len(a.Header) != 0 || a.Body != "until the end" {
			t.Errorf("a caller with HTTP/%s got %+v", version, a)
		}
	}
	for _, method := range []string{"GET", "PUT", "POST"} {
		passthroughHasNoHints(t, s.Call(method, "/api/lost", "", "Idempotency-Key", "k").IsProblem(t, http.StatusBadGateway, "upstream-failed"))
	}
	api.Saw(t, "HEAD /head", "GET /unchanged", "GET /bare", "GET /bare", "GET /lost", "PUT /lost", "POST /lost")
}

func TestAnUnmatchedStreamArrivesAsItIsSent(t *testing.T) {
	t.Parallel()
	for _, query := range []string{"whole", "whole&announced", "cut", "cut&announced"} {
		t.Run(query, func(t *testing.T) {
			t.Parallel()
			gate := newOutcomesGate()
			api := testbed.NewUpstream(t, replaysEvents(gate))
			stream, _ := replaysListen(t, testbed.Start(t, api.Config("")), "/api/events?"+query)
			gate.open()
			if rest, err := io.ReadAll(stream); strings.HasPrefix(query, "cut") != (err != nil) || err == nil && string(rest) != replaysLastEvent {
				t.Errorf("the stream ended with %q (error: %v)", rest, err)
			}
		})
	}
}

func TestAnUnmatchedUploadArrivesAsItIsSent(t *testing.T) {
	t.Parallel()
	pieces := make(chan string, 2)
	api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			pieces <- lines.Text()
		}
	}))
	t.Cleanup(api.Close)
	s := testbed.Start(t, "upstreams: {api: {url: '"+api.URL+"'}}\nlimits: {request_body: 1B}")
	conn := rawDial(t, s, "POST /api/upload HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n")
	for _, piece := range []string{"one", "two"} {
		rawWrite(t, conn, "4\r\n"+piece+"\n\r\n")
		select {
		case got := <-pieces:
			if got != piece {
				t.Fatalf("the upstream got %q, want %q", got, piece)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%q was held back", piece)
		}
	}
	rawWrite(t, conn, "0\r\n\r\n")
	rawRead(bufio.NewReader(conn)).Is(t, http.StatusOK, "")
}

func TestAnEarlyAnswerToAnUnmatchedUploadReachesItsCaller(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rawAnswer(w, map[string]string{
			"sized":    "HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\nno",
			"streamed": "HTTP/1.1 403 Forbidden\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n",
		}[r.URL.RawQuery])
	}))
	t.Cleanup(api.Close)
	s := testbed.Start(t, "upstreams: {api: {url: '"+api.URL+"'}}")
	for _, query := range []string{"sized", "streamed"} {
		conn := rawDial(t, s, "POST /api/upload?"+query+" HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n")
		if all, err := io.ReadAll(conn); err != nil || !bytes.Contains(all, []byte("Connection: close")) ||
			rawRead(bufio.NewReader(bytes.NewReader(all))).Is(t, http.StatusForbidden, "").Body != "no" {
			t.Errorf("%s: got %q (error: %v), want the answer and the end of the connection", query, all, err)
		}
	}
}

func TestALargeBodyAfterExpectDoesNotStall(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(outcomesRoute))
	body := strings.Repeat("0123456789", 500_000)
	conn := rawDial(t, s, "") // one connection, which each call must leave fit for the next
	answers := bufio.NewReader(conn)
	for _, call := range [][2]string{{"/orders", "executed"}, {"/unmatched", ""}, {"/orders", "replayed"}} {
		rawWrite(t, conn, fmt.Sprintf("POST /api%s HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", call[0], len(body)))
		rawRead(answers).Is(t, http.StatusContinue, "")
		rawWrite(t, conn, body)
		rawRead(answers).Is(t, http.StatusCreated, call[1])
	}
	api.Saw(t, "POST /orders", "POST /unmatched")
	for _, seen := range api.Seen("") {
		if seen.Body != body {
			t.Errorf("%s came with %d bytes that differ from the caller's", seen.Line, len(seen.Body))
		}
	}
}

func TestACallerThatHangsUpEndsItsUnmatchedCall(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before-the-answer", "in-a-quiet-stream"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			gate, ended := newOutcomesGate(), make(chan struct{})
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
				if when == "in-a-quiet-stream" {
					_ = http.NewResponseController(w).Flush()
				}
				gate.hold(testbed.Created)(w, r, n)
				close(ended)
			})
			conn := rawDial(t, testbed.Start(t, api.Config("")), "GET /api/poll HTTP/1.1\r\nHost: localhost\r\n\r\n")
			gate.await(t)
			_ = conn.Close()
			select {
			case <-ended:
			case <-time.After(time.Minute):
				t.Fatal("the upstream's connection is still open")
			}
		})
	}
}
