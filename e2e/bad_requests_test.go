package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// rawDial opens a connection and writes to it, for what net/http would refuse to send or would tidy.
func rawDial(t *testing.T, s *testbed.Sidecar, text string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", s.Listen)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * time.Minute)) // only ends a test that would hang
	rawWrite(t, conn, text)
	return conn.(*net.TCPConn)
}

func rawWrite(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
}

func rawRead(r *bufio.Reader) testbed.Answer {
	resp, err := http.ReadResponse(r, nil)
	if err != nil {
		return testbed.Answer{Err: err}
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return testbed.Answer{Status: resp.StatusCode, Header: resp.Header, Body: string(body), Err: err}
}

func rawSend(t *testing.T, s *testbed.Sidecar, request string) testbed.Answer {
	t.Helper()
	return rawRead(bufio.NewReader(rawDial(t, s, request)))
}

// rawAnswer has an upstream write these bytes, and close the connection.
func rawAnswer(w http.ResponseWriter, text string) {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		_, _ = io.WriteString(conn, text)
		_ = conn.Close()
	}
}

const badLimits = "limits: {request_body: 64KiB, headers: 8KiB, json_depth: 20}"

func badHead(lines ...string) string {
	lines = append([]string{"POST /api/orders HTTP/1.1", "Host: localhost", "Content-Type: application/json"}, lines...)
	return strings.Join(lines, "\r\n") + "\r\n\r\n"
}

func badSized(body string, lines ...string) string {
	return badHead(append(lines, fmt.Sprint("Content-Length: ", len(body)))...) + body
}

func badChunked(body string, lines ...string) string {
	return badHead(append(lines, "Transfer-Encoding: chunked")...) + fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(body), body)
}

func badNested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestABadRequestIsRefusedAndLeavesNoEffect(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(badLimits+outcomesRoute))
	const run, chunked = "Sidecar-Run: r", "Transfer-Encoding: chunked"
	x := func(n int) string { return strings.Repeat("x", n) }
	for status, requests := range map[int]map[string]string{
		http.StatusBadRequest: {
			"not HTTP":              "\x05\x03\x01\x02\x00\r\n\r\n",
			"no target":             "POST\r\n\r\n",
			"a target of *":         "OPTIONS * HTTP/1.1\r\nHost: localhost\r\n\r\n",
			"another scheme":        "GET ftp://" + s.Listen + "/ HTTP/1.1\r\nHost: localhost\r\n\r\n",
			"a cut-off head":        strings.TrimSuffix(badHead(run), "\r\n\r\n"),
			"a line with no colon":  badSized("{}", run, "nonsense"),
			"a NUL in a header":     badSized("{}", run, "X-A: a\x00b"),
			"a CR in a header":      badSized("{}", run, "X-A: a\rX-B: b"),
			"a space in a name":     badSized("{}", run, "Idempotency Key: k"),
			"a negative length":     badHead(run, "Content-Length: -1"),
			"an overflowing length": badHead(run, "Content-Length: 99999999999999999999999"),
			"two lengths":           badSized("{}", run, "Content-Length: 1"),
			"an unknown framing":    badHead(run, "Transfer-Encoding: rot13") + "{}",
			"no body":               badHead(run, "Content-Length: 100"),
			"a short cut-off body":  badHead(run, "Content-Length: 100") + "{}",
			"a long cut-off body":   badHead(run, "Content-Length: 30000") + x(20000),
			"a cut-off chunk":       badHead(run, chunked) + "10\r\n{}",
			"no last chunk":         badHead(run, chunked) + "2\r\n{}\r\n",
			"no end to the trailer": badHead(run, chunked) + "2\r\n{}\r\n0\r\n",
			"a bad chunk size":      badHead(run, chunked) + "zz\r\n{}\r\n0\r\n\r\n",
			"an empty key":          badSized("{}", run, "Idempotency-Key:"),
			"an empty quoted key":   badSized("{}", run, `Idempotency-Key: ""`),
			"a long key":            badSized("{}", run, "Idempotency-Key: "+x(256)),
			"two keys":              badSized("{}", run, "Idempotency-Key: a", "idempotency-key: b"),
			"an empty run":          badSized("{}", "Sidecar-Run:"),
			"a long run":            badSized("{}", "Sidecar-Run: "+x(256)),
			"a run that is no text": badSized("{}", "Sidecar-Run: %ff"),
			"two runs":              badSized("{}", run, "Sidecar-Run: other"),
			"an empty step":         badSized("{}", run, "Sidecar-Step:"),
			"a long step":           badSized("{}", run, "Sidecar-Step: "+x(1025)),
			"two steps":             badSized("{}", run, "Sidecar-Step: a", "Sidecar-Step: b"),
		},
		http.StatusRequestEntityTooLarge: {
			"one byte too many":     badSized(x(64<<10+1), run),
			"one too many, chunked": badChunked(x(64<<10+1), run),
			"far too many":          badSized(x(6<<20), run),
			"far too many, chunked": badChunked(x(6<<20), run),
			"asking first":          badHead(run, "Expect: 100-continue", "Content-Length: 9000000000"),
			"a gzip bomb":           badSized(keysGzip(x(16<<20), 9), run, "Content-Encoding: gzip"),
			"one level too deep":    badSized(badNested(21), run),
			"far too deep":          badSized(strings.Repeat("[", 60000), run),
		},
		http.StatusRequestHeaderFieldsTooLarge: {
			"a huge header":           badSized("{}", run, "X-A: "+x(100<<10)),
			"a huge unmatched target": "GET /api/" + x(9<<10) + " HTTP/1.1\r\nHost: localhost\r\n\r\n",
		},
	} {
		for name, request := range requests {
			t.Run(name, func(t *testing.T) {
				conn, code := rawDial(t, s, request), "too-large"
				if _ = conn.CloseWrite(); status == http.StatusBadRequest {
					code = "bad-request"
				}
				refusalIs(t, rawRead(bufio.NewReader(conn)).IsProblem(t, status, code), "refused", false)
			})
		}
	}
	api.Saw(t)
	sagaIs(t, s.Run("r"), "open:")
	s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
}

func TestARequestAtALimitIsServed(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(badLimits+outcomesRoute))
	for name, request := range map[string]string{
		"body":          badSized(strings.Repeat("a", 64<<10)),
		"chunked body":  badChunked(strings.Repeat("b", 64<<10)),
		"unzipped body": badSized(keysGzip(strings.Repeat("c", 64<<10), 9), "Content-Encoding: gzip"),
		"depth":         badSized(badNested(20)),
		"key":           badSized("1", `Idempotency-Key: "`+strings.Repeat("k", 255)+`"`),
		"run and step":  badSized("2", "Sidecar-Run: "+strings.Repeat("%C3%BC", 255), "Sidecar-Step: "+strings.Repeat("s", 1024)),
		"equal repeats": badSized("3", "Idempotency-Key: k", `Idempotency-Key: "k"`, "Sidecar-Run: r", "Sidecar-Run: r"),
		"no length":     badHead(),
	} {
		t.Run(name, func(t *testing.T) { rawSend(t, s, request).Is(t, http.StatusCreated, "executed") })
	}
}

func TestTheBodyOfARefusedRequestIsNeverReadAsARequest(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(outcomesRoute))
	conn := rawDial(t, s, badSized(strings.Repeat("\n", 8<<10)+badSized("{}"), "Sidecar-Run:"))
	_ = conn.CloseWrite()
	answers := bufio.NewReader(conn)
	rawRead(answers).IsProblem(t, http.StatusBadRequest, "bad-request")
	if second := rawRead(answers); second.Err == nil {
		t.Errorf("the body was answered with %+v", second)
	}
	api.Saw(t)
}
